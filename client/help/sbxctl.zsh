#compdef sbxctl
# Completion of sbxctl in zsh. `sbxctl help complete` knows the commands.

local program=${${(Q)words[1]}/#\~\//$HOME/} tab=$'\t'
local -a answer candidates
answer=("${(@f)$($program help complete -- "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" </dev/null 2>/dev/null)}")

case $answer[1] in
files)
        compset -P 1 '--[^=]#='
        _files
        ;;
folders)
        compset -P 1 '--[^=]#='
        _files -/
        ;;
*)
        candidates=("${(@)${(@)answer[2,-1]%$tab}/$tab/:}")
        _describe sbxctl candidates
        ;;
esac
