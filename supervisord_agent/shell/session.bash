# Append the shell's state to $__sva_record now, and again when it ends. The daemon keeps the
# difference. It deletes the file if the job outlasts its call, and then nothing more is written.
# This builds on pipelines.bash.

__sva_dump() {
    [[ -e $__sva_record && $BASHPID == "$$" ]] || return 0
    local __sva_cwd=$1
    while [[ $__sva_cwd == /?* && ! -d $__sva_cwd ]]; do __sva_cwd=${__sva_cwd%/*}; done
    {
        builtin printf '%s\0' "${__sva_cwd:-/}"
        builtin declare -p
        builtin printf '\0'
        builtin declare -f
        builtin printf '\0'
    } >>"$__sva_record" || :
}

__sva_end() {
    local __sva_status=$?
    trap - DEBUG RETURN # See pipelines.bash.
    __sva_watch "$1" || :
    # Inside a function, its local variables cannot be told from the shell's.
    ! __sva_is_outside_functions || __sva_dump "${PWD-}"
    return "$__sva_status"
}

# A script's own EXIT trap replaces ours, so put ours back in front of it.
__sva_keep_trap() {
    [[ $BASHPID == "$$" ]] || return 0
    builtin eval "set -- $(trap -p EXIT)"
    [[ ${3-} != - ]] || set -- # In POSIX mode, that stands for no trap.
    [[ ${3-} == "$__sva_on_exit"* ]] || trap -- "$__sva_on_exit"$'\n'"${3-}" EXIT
}

__sva_step() {
    [[ ${__sva_words[-1]} != trap ]] || __sva_keep_trap
    [[ $BASH_COMMAND != 'exec '* ]] || __sva_dump "${PWD-}" # After an exec, no trap runs.
    __sva_watch "$1"
}

__sva_dump "$PWD"
