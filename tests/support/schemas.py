"""The names that a JSON Schema allows."""


def names_in(schema, path=""):
    """Each member's path, as `a.b`, and each word that one may hold, as `a.b=word`."""
    names = {f"{path}={word}" for word in schema.get("enum", [])}
    for name, member in (schema.get("properties", {}) | schema.get("$defs", {})).items():
        inner = f"{path}.{name}".lstrip(".")
        names |= {inner} | names_in(member, inner)
    for inner in [
        *schema.get("anyOf", []),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]:
        names |= names_in(inner, path) if isinstance(inner, dict) else set()
    return names
