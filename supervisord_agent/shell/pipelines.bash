# Before each command, see how the last one ended. A pipeline with a failed stage gets a line in the
# job's folder: its exit codes, a tab, and the first words of the last few commands. The line starts
# with `=` if the codes have not changed, as happens while the next pipeline starts its stages.
# This builds on secrets.bash. prelude.py sets the DEBUG trap that calls __sva_watch.

__sva_failures=${__sva_failures:-${SVA_ARTIFACTS%/*}/pipelines}
__sva_codes=('') __sva_words=('')

__sva_watch() {
    local IFS=' ' __sva_mark=
    if [[ $1 == *[1-9]*' '* ]]; then
        [[ $1 != "$__sva_codes" ]] || __sva_mark='='
        builtin trap '' XFSZ # Or `ulimit -f 0` would kill the shell.
        builtin printf '%s\t%s\n' "$__sva_mark$1" "${__sva_words[*]}" >>"$__sva_failures" || :
        builtin trap - XFSZ
    fi
    __sva_codes=$1
    ((${#__sva_words[@]} < 16)) || __sva_words=("${__sva_words[@]:1}")
    __sva_words+=("${BASH_COMMAND%%[[:space:]]*}")
    __sva_note # Once that has stopped, the last pipeline is still seen.
}

__sva_end() {
    local __sva_status=$?
    trap - DEBUG RETURN # Under `set -T`, our functions would run the script's own.
    __sva_watch "$1" || :
    return "$__sva_status"
}

__sva_on_exit='{ __sva_end "${PIPESTATUS[*]}" "$_" && \:; } 2>/dev/null'
trap -- "$__sva_on_exit" EXIT
