#!/bin/bash
# The guest's half of a private copy: guest.sh ACTION FOLDER [ARGUMENT]... sbxctl carries it, and believes nothing that
# it prints. FOLDER holds:
#
#   tree     the copy
#   git      a repository of our own that records the tree byte for byte, whatever becomes of the copy's own .git
#   start    the id of the tree as it arrived
#   base     the same, with all that was applied to the host's working tree
#   saved    the tree as it last went back, to there or to a branch
#   known    what the host's repository had, and in `brought` what it has got since, as rev-list takes them
#   dirty    the paths that the host had not committed
set -euo pipefail
export LC_ALL=C GIT_LITERAL_PATHSPECS=1 GIT_NO_REPLACE_OBJECTS=1
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
readonly none=0000000000000000000000000000000000000000 empty_file=e69de29bb2d1d6434b8b29ae775ad8c2e48c5391
action=$1 state=$2
shift 2

# Each run has an index of its own, so none waits for another.
shadow() {
        GIT_CONFIG_GLOBAL=/dev/null GIT_INDEX_FILE=$scratch/index git --git-dir="$state/git" --work-tree=. \
                -c core.excludesFile=.git/info/exclude -c core.looseCompression=0 \
                -c core.fsync=loose-object -c core.fsyncMethod=batch "$@"
}

head_commit() {
        { [[ -e .git ]] && git rev-parse -q --verify 'HEAD^{commit}' 2>/dev/null; } || echo $none
}

# Sets `now` to the id of the tree as it is.
snapshot() {
        [[ ! -e $state/index ]] || cp -p "$state/index" "$scratch/index"
        [[ ! -e $state/base ]] || shadow read-tree --reset "$(<"$state/base")"
        # Git enters a nested repository only if the index has a file there. `add` takes that one out again.
        for _ in {1..20}; do
                shadow ls-files -oz --exclude-standard |
                        sed -zn "s|.*/\$|100644 $empty_file\t&.sbx-none|p" >"$scratch/nested"
                [[ -s $scratch/nested ]] || break
                shadow update-index -z --index-info <"$scratch/nested"
        done
        shadow add -A
        if [[ -e .git ]] && git ls-files -zci --exclude-standard >"$scratch/forced" 2>/dev/null; then
                [[ ! -s $scratch/forced ]] || shadow update-index --add --remove -z --stdin <"$scratch/forced" || true
        fi
        now=$(shadow write-tree)
        mv "$scratch/index" "$state/index"
}

# The input is a tar archive of FOLDER.
receive() {
        local final=$state
        if [[ -e $final ]]; then
                cat >/dev/null
                return
        fi
        state=$scratch/state
        mkdir -p "$state/git/info"
        cd "$state"
        tar -xpf - --warning=no-timestamp
        rm complete
        mkdir -p tree
        touch known brought dirty
        git init -q --bare --template= git
        echo '* -text -eol -filter -ident -working-tree-encoding' >git/info/attributes
        cd tree
        if [[ -e .git ]]; then
                git init -q
                git index-pack --stdin <../pack >/dev/null
                rm ../pack
                cp -al .git/objects/pack ../git/objects/
                if [[ $(head_commit) != "$none" ]]; then
                        git read-tree HEAD
                        [[ ! -s ../committed ]] || git checkout -q HEAD --pathspec-from-file=../committed --pathspec-file-nul
                        git rev-parse '^HEAD' '^HEAD^{tree}' >../known
                fi
                git for-each-ref --format='^%(objectname)' >>../known
                git status --porcelain -z --no-renames -uall | cut -zc4- | sort -z >../dirty
        fi
        snapshot
        echo "$now" | tee ../start ../base >../saved
        mv -T "$state" "$final"
        sync -f "$final"
}

# Sets `work` to the tree that `git commit` would record after `git add -A`, without the host's uncommitted files that
# the sandbox has not touched.
stage_all() {
        local -x GIT_INDEX_FILE=$scratch/work
        [[ ! -e .git/index ]] || cp -p .git/index "$GIT_INDEX_FILE"
        git add -A --ignore-errors 2>/dev/null || [[ $? == 1 ]]
        shadow diff-tree -r -z --name-only "$(<"$state/start")" "$now" | sort -z >"$scratch/touched"
        comm -z23 "$state/dirty" "$scratch/touched" >"$scratch/untouched"
        [[ ! -s $scratch/untouched ]] || git reset -q --pathspec-from-file="$scratch/untouched" --pathspec-file-nul
        work=$(git write-tree)
}

# Prints the objects of the lines "ID BYTES", but no file of more than BYTES. $1 is git or shadow.
print_objects() {
        "$1" cat-file --buffer --batch-check='%(objectname) %(objecttype) %(objectsize) %(rest)' |
                awk '$2 != "missing" && ($2 != "blob" || $3 + 0 <= $4 + 0) && !seen[$1]++ { print $1 }' |
                "$1" cat-file --buffer --batch
}

# changes OLD_BYTES NEW_BYTES [commits]: prints five ids, and then objects.
changes() {
        local base saved head work=$none most=$2
        read -r base <"$state/base"
        read -r saved <"$state/saved"
        head=$(head_commit)
        snapshot
        if [[ ${3-} && -e .git ]]; then
                stage_all
                most=0 # the files come from the copy's own repository
        fi
        echo "$base $saved $now $head $work"
        printf '%s\n' "$base $now" "$saved $now" | shadow diff-tree --stdin -r -t |
                awk -v old="$1" -v new="$most" '/^:/ { print $3, old; print $4, new; next } { print $1; print $2 }' |
                print_objects shadow
        [[ $work == "$none" ]] || printf '%s\n' "$head" "$work" "$(<"$state/known")" |
                git rev-list --objects --no-object-names --ignore-missing --stdin | sed "s/\$/ $2/" | print_objects git
}

# applied NOW HEAD: the input undoes, as index entries, what was held back.
applied() {
        local tree
        shadow read-tree "$1"
        shadow update-index -z --replace --index-info
        tree=$(shadow write-tree)
        echo "$tree" >"$scratch/base"
        mv "$scratch/base" "$state/base"
        saved "$tree" "$2"
}

# saved NOW HEAD
saved() {
        echo "$1" >"$scratch/saved"
        mv "$scratch/saved" "$state/saved"
        echo "^$2" >>"$state/brought"
}

# Prints how many files and how many commits have not gone back.
unapplied() {
        local files commits=0
        snapshot
        files=$(shadow diff-tree -r "$(<"$state/saved")" "$now" | wc -l)
        [[ ! -e .git ]] || commits=$(cat "$state/known" "$state/brought" |
                git rev-list --count --ignore-missing --stdin --branches HEAD refs/stash --not --remotes --)
        echo "$files $commits"
}

remove_scratch() {
        rm -rf "$@" 2>/dev/null || { chmod -R u+rwX "$@" && rm -rf "$@"; }
}

if [[ $action == receive ]]; then
        mkdir -p "${state%/*}"
        remove_scratch "$state".*
        scratch=$(mktemp -d "$state.XXXXXX")
else
        cd "$state/tree"
        scratch=$(mktemp -d "$state/scratch.XXXXXX")
fi
trap 'remove_scratch "$scratch"' EXIT
"$action" "$@"
