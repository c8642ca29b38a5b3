#compdef qtool
# Completion of qtool for zsh. Commands, options and presets come from the qtool being completed.

# _qtool_names TAG TEXT offers the first word of each indented line, described by the rest.
_qtool_names() {
    local -a lines=(${(M)${(f)2}:#  [^ ]*})
    lines=(${${lines#  }/ ##/:})
    _describe -t $1 $1 lines
}

_qtool_builtins() {
    _qtool_names names "$($program inspect --list)"
}

_qtool_qconfigs() {
    local list=$($program inspect --list) result=1
    _qtool_names presets ${list%%$'\n\n'*} && result=0
    _files && result=0
    return result
}

_qtool_command() {
    local line name value action help MATCH MBEGIN MEND
    local -a specs match mbegin mend
    for line in ${(f)"$($program $words[1] --help 2>/dev/null)"}; do
        [[ $line == (#b)\ ##(-?,\ |)(--[^ ]##)(\ [^ ]##|)\ ##(*) ]] || continue
        name=$match[2] value=${match[3]# } help=${match[4]//(#m)[][\\]/\\$MATCH}
        case $name:$value in
        (--print:*) action=_qtool_builtins ;;
        (*:QCONFIG) action=_qtool_qconfigs ;;
        (*:FILE | *:REPORT | *:*...) action=_files ;;
        (*) action=' ' ;;
        esac
        specs+=("*$name${value:+=}[$help]${value:+:$value:$action}")
        [[ -z $match[1] ]] || specs+=("*${match[1]%, }${value:++}[$help]${value:+:$value:$action}")
    done
    _arguments -S $specs '*:file:_files'
}

_qtool() {
    local program=${${(Q)words[1]}/#\~\//$HOME/} position
    local overview=$($program --help 2>/dev/null)
    for ((position = 2; position < CURRENT; position++)); do
        if [[ $overview == *$'\n  '$words[position]' '* ]]; then
            shift $((position - 1)) words
            ((CURRENT -= position - 1))
            _qtool_command
            return
        fi
    done
    if [[ $PREFIX == -* ]]; then
        compadd -- --help --version
    else
        _qtool_names commands $overview
    fi
}

_qtool "$@"
