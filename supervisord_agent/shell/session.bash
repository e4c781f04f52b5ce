# Append snapshots of the shell to $__sva_record: as it starts, and when it ends. record.py reads
# them. The daemon deletes the file if it has no more use for it, and then nothing more is written.
# This builds on pipelines.bash.

# A script that has changed an option goes into the snapshot too, if it is short. See `unkept`.
__sva_write() {
    local __sva_cwd=${PWD-} __sva_text=${__sva_script-}
    while [[ $__sva_cwd == /?* && ! -d $__sva_cwd ]]; do __sva_cwd=${__sva_cwd%/*}; done
    if [[ ! $__sva_text && $SHELLOPTS$BASHOPTS != "${__sva_began_with:=$SHELLOPTS$BASHOPTS}" ]]; then
        ! builtin read -rN 2000 __sva_text <"$0" || __sva_text=
    fi
    builtin printf '\0#%s\0\n%s\0\n' "$1" "${__sva_cwd:-/}"
    builtin umask -p
    builtin ulimit -Sa
    builtin printf '%s\n\0\n' "${2-}"
    builtin alias -p
    builtin printf '\0\n'
    __sva_list -v "${__sva_variables[@]}"
    builtin printf '\0\n'
    __sva_list -f "${__sva_functions[@]}"
    builtin printf '\0\n%s\0\n' "$__sva_text"
} >>"$__sva_record"

# A limit on the size of files must not kill the shell. If it is a soft one, try again without it.
__sva_dump() {
    [[ -e $__sva_record ]] || return 0
    builtin trap '' XFSZ
    __sva_write "$1" || (
        __sva_limits=$(\builtin ulimit -Sa)
        builtin ulimit -Sf hard && __sva_write "$1" "$__sva_limits"
    ) || :
    builtin trap - XFSZ
} 2>/dev/null

__sva_end() {
    local __sva_status=$?
    trap - DEBUG RETURN # See pipelines.bash.
    __sva_watch "$1" || :
    # Inside a function, its local variables cannot be told from the shell's.
    [[ $BASHPID != "${__sva_pid-$$}" ]] || ! __sva_is_outside_functions || __sva_dump end
    return "$__sva_status"
}

# A script's own EXIT trap replaces ours, so put ours back in front of it. Any command would change
# the PIPESTATUS that it sees, so ours runs as part of a redirection that does nothing.
__sva_keep_trap() {
    [[ $BASHPID == "$$" ]] || return 0
    builtin eval "\set -- $(\builtin trap -p EXIT)"
    [[ ${3-} != - ]] || set -- # In POSIX mode, that stands for no trap.
    [[ ${3-} != "$__sva_on_exit" && ${3-} != *"$__sva_before_theirs" ]] || return 0
    __sva_their_trap=("${3-}")
    trap -- "{ ${3-}$__sva_before_theirs" EXIT
}
__sva_before_theirs='
{ \:; } 2>/dev/null; } 0<&0$({ __sva_pid=$BASHPID __sva_end "${PIPESTATUS[*]}" && \:; } &>/dev/null)'

__sva_step() {
    [[ ${__sva_words[-1]} != ?(\\)trap ]] || __sva_keep_trap
    if [[ $BASHPID == "$$" ]]; then
        # After an exec, no trap runs. If the shell is still here, that was not its end.
        [[ ${__sva_words[-1]} != exec ]] || __sva_dump alive
        [[ $BASH_COMMAND != 'exec '* ]] || (__sva_dump end)
    fi
    __sva_watch "$1"
}
