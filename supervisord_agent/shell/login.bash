# Load the user's login and rc files, and record the state. This runs in an interactive bash, because
# most rc files return at once in any other. The arguments name variables that keep their values.

exec 2>&1
__sva_home=$PWD __sva_path=$PATH __sva_kept=$(declare -p -- "$@" 2>/dev/null)
set --

# Start the record again, or what the job's BASH_ENV set and did not export would count as unset.
[[ ! -e $__sva_record ]] || : >"$__sva_record"
__sva_dump "$PWD"

# The caller's PATH keeps its order, so that a venv which the user has activated still comes first.
__sva_merge_path() {
    local IFS=: __sva_each __sva_front= __sva_back= __sva_ahead=${PATH%%"$__sva_path"*}
    set -f # It stays on, as this shell is about to end. `local -` would crash bash 4.4 and 5.0.
    for __sva_each in $PATH; do
        if [[ :$__sva_front$__sva_path$__sva_back: == *:"$__sva_each":* ]]; then
            continue
        elif [[ :$__sva_ahead: == *:"$__sva_each":* ]]; then
            __sva_front+=$__sva_each:
        else
            __sva_back+=:$__sva_each
        fi
    done
    PATH=$__sva_front$__sva_path$__sva_back
}

__sva_finish() {
    trap - DEBUG EXIT
    __sva_merge_path
    unset GIT_SEQUENCE_EDITOR
    builtin eval "${__sva_kept//declare -/declare -g}"
    __sva_dump "$__sva_home"
    (__sva_digest_new) >/dev/null
}

trap __sva_finish EXIT
trap 'exit 143' TERM

[[ ! -r /etc/profile ]] || . /etc/profile
PATH=$__sva_path:$PATH # Some systems' /etc/profile replaces it.

# Most login files load .bashrc themselves, and it must not run twice.
__sva_rc=~/.bashrc
set -T
trap '[[ ! ${BASH_SOURCE-} -ef $__sva_rc ]] || { __sva_rc=; trap - DEBUG; }' DEBUG
for __sva_file in ~/.bash_profile ~/.bash_login ~/.profile; do
    [[ ! -r $__sva_file ]] || { . "$__sva_file"; break; }
done
trap - DEBUG
set +T
[[ ! -r $__sva_rc ]] || . "$__sva_rc"
__sva_finish
