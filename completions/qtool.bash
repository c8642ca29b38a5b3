# Completion of qtool for bash. Commands, options and presets come from the qtool being completed.

# The first word of each indented line.
_qtool_names() {
    sed -n 's/^  \([^ ][^ ]*\).*/\1/p'
}

# A command's options, as lines of LETTER:NAME:VALUE, such as -c:--config:QCONFIG.
_qtool_options() {
    "$@" --help 2>/dev/null |
        sed -nE 's/^ +((-.), )?(--[^ ]+)( ([^ ]+))?.*/\2:\3:\5/p'
}

_qtool() {
    local program=${1/#\~\//$HOME/} current=$2 previous=$3 command='' word
    # bash splits --name=value into three words.
    if [[ $previous == = ]]; then
        previous=${COMP_WORDS[COMP_CWORD - 2]}
    elif [[ ${COMP_WORDS[COMP_CWORD]} == = ]]; then
        current=''
    fi

    local commands
    commands=$("$program" --help 2>/dev/null | _qtool_names)
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]]; then
            command=$word
            break
        fi
    done

    local letter name value options='' wanted=''
    while IFS=: read -r letter name value; do
        options+=" $name"
        [[ $previous != "$name" && $previous != "$letter" ]] || wanted=$value
    done < <(_qtool_options "$program" ${command:+"$command"})

    local words='' takes_files=''
    case $previous:$wanted in
    --print:?*) words=$("$program" inspect --list | _qtool_names) ;;
    *:QCONFIG) words=$("$program" inspect --list | sed '/^$/q' | _qtool_names) takes_files=1 ;;
    *:FILE | *:REPORT | *:*...) takes_files=1 ;;
    *:)
        if [[ $current == -* ]]; then
            words=${options:---help --version}
        elif [[ $command ]]; then
            takes_files=1
        else
            words=$commands
        fi
        ;;
    esac

    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    if [[ $takes_files ]]; then
        compopt -o filenames
        mapfile -t -O ${#COMPREPLY[@]} COMPREPLY < <(compgen -f -- "$current")
    fi
}

complete -F _qtool qtool
