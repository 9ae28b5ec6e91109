# Completion of sbxctl in fish. `sbxctl help complete` knows the commands.

function __sbxctl_complete
    set -l words (commandline --tokenize --current-process --cut-at-cursor)
    set -l last (commandline --current-token --cut-at-cursor)
    set -l plain (string unescape -- "$last")
    set -l program (string replace --regex '^~/' "$HOME/" -- $words[1])
    set -e words[1]
    set -l answer ($program help complete -- $words "$plain" </dev/null 2>/dev/null)

    switch "$answer[1]"
        case files
            # What fish offers for a command that it does not know.
            complete --do-complete "__sbxctl_unknown $last"
        case folders
            complete --do-complete "__sbxctl_unknown $last" | string match -- '*/'
        case words
            set -e answer[1]
            string join \n -- $answer
    end
end

complete --command sbxctl --no-files --arguments '(__sbxctl_complete)'
