#!/bin/bash
# The guest's half of `sbxctl cp`: guest.sh USER ACTION PATH [ARGUMENT]... sbxctl believes nothing that it prints.
set -euo pipefail
[[ $1 != root || $EUID == 0 ]] || exec sudo -n bash -c "$SBX_SCRIPT" sbxctl "$@"
export LC_ALL=C
unset TAR_OPTIONS
shopt -s dotglob nullglob
action=$2 path=$3
shift 3

fail() {
        echo "$1" >&2
        exit 1
}

# Prints a line with the size, and then a tar archive whose first entry is PATH itself.
send() {
        local options=(--create --format=gnu --blocking-factor=128 --hard-dereference --no-unquote
                --warning=no-file-changed --warning=no-file-ignored --file=-)
        [[ -e $path ]] || fail "$path: No such file or directory"
        [[ -f $path || -d $path ]] || fail "$path is neither a file nor a folder"
        { du --summarize --bytes --count-links --dereference-args "$path" 2>/dev/null || echo 0; } | sed -n '1s/\t.*//;1p'
        if [[ -d $path ]]; then
                cd "$path"
                exec tar "${options[@]}" .
        fi
        exec tar "${options[@]}" --dereference --absolute-names "$path"
}

merge() {
        local entry moved=()
        for entry in "$1"/*; do
                if [[ -d $entry && ! -L $entry && -d $2/${entry##*/} ]]; then
                        merge "$entry" "$2/${entry##*/}"
                else
                        moved+=("$entry")
                fi
        done
        ((${#moved[@]} == 0)) || printf '%s\0' "${moved[@]}" | xargs -0 mv -f -t "$2"
}

# The input is a tar archive of `item`, a file or folder, and then of `complete`. Only then does anything get its name.
receive() {
        local name=$1 needs_folder=$2 beside complaint
        if [[ -d $path ]]; then
                path+=/$name
        elif ((needs_folder)); then
                fail "$path is not a folder"
        fi
        while [[ $path == ?*/ ]]; do
                path=${path%/}
        done
        beside=$path
        [[ -d $path ]] || beside=${path%/*}/
        [[ -d $beside ]] || fail "$beside: No such file or directory"
        [[ -w $beside ]] || fail "$beside: Permission denied, or read-only. --root copies as root."

        # An interrupt signals every process here, at any moment, and must not end the clearing up.
        stage=$(mktemp -u "$beside/.sbx-cp-XXXXXXXX")
        trap 'trap "" TERM HUP INT; rm -rf "$stage"' EXIT
        mkdir -m 700 "$stage"
        if ! complaint=$(tar -xf - --no-same-owner --same-permissions --warning=no-timestamp -C "$stage" 2>&1); then
                # Of a full disk, tar may only say that it wrote too little.
                (($(stat -fc %a "$stage") > 256)) || fail "$beside: No space left on device"
                fail "$complaint"
        fi
        [[ -e $stage/complete ]] || fail "the copy did not arrive whole"
        if [[ -d $path && -d $stage/item ]]; then
                merge "$stage/item" "$path"
        else
                mv -fT "$stage/item" "$path"
        fi
}

"$action" "$@"
