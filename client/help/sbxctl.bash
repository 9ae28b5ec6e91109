# Completion of sbxctl in bash. `sbxctl help complete` knows the commands.
# shellcheck shell=bash

_sbxctl() {
        # bash also splits words at = : and @. This joins them again, up to the cursor.
        local line=${COMP_LINE:0:COMP_POINT} words=() last=0 piece i
        for ((i = 0; i <= COMP_CWORD; i++)); do
                if [[ $line == [[:space:]]* ]]; then
                        line=${line#"${line%%[![:space:]]*}"}
                        ((i == 0)) || last=$((last + 1))
                fi
                piece=${line:0:${#COMP_WORDS[i]}}
                line=${line:${#piece}}
                words[last]+=${piece//[\"\']/}
        done

        local kind='' word kept=${words[last]%"$2"}
        COMPREPLY=()
        {
                read -r kind
                while read -r word _; do COMPREPLY+=("${word#"$kept"}"); done
        } < <("${1/#\~\//$HOME/}" help complete -- "${words[@]:1}" </dev/null 2>/dev/null)
        case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        esac
}

complete -F _sbxctl sbxctl
