# A script can gain secrets as it runs, as with `source .env`. Before it can print them, their digests
# go to a file in the job's folder. Looking takes a few forks, so it is done only after a command
# that is likely to have set one. prelude.py defines __sva_digest and __sva_has_hint.

__sva_secrets=${__sva_secrets:-${SVA_ARTIFACTS%/*}/secrets}
# Those that change are arrays, which `set -a` cannot put in a program's environment.
__sva_budget=(1000) __sva_known=('') __sva_called=('') __sva_is_due=('') __sva_traps=(DEBUG)

# Print all variables (-v) or functions (-f). Bash takes quadratic time to list them, but not to look
# them up. So those that are named are printed first, and are gone when it lists the rest.
__sva_list() {
    if (($# == 1)); then
        builtin declare "${1/v/p}"
    else (
        [[ $1 == -v ]] || builtin set +o posix # That mode refuses some names.
        builtin declare -p ${1#-v} -- "${@:2}"
        [[ $1 == -f ]] || builtin unset -n -- "${@:2}" # Or a reference's target would go.
        builtin unset "$1" -- "${@:2}" __sva_variables __sva_functions
        builtin declare "${1/v/p}"
    ) 2>/dev/null; fi
}

# Print the variables that may hold a secret, and digest those that are new, unless there is an
# argument. Run it in a subshell.
__sva_digest_new() {
    builtin set +aeuC
    local __sva_lines __sva_each __sva_new=()
    builtin mapfile -t __sva_lines < <(__sva_list -v "${__sva_variables[@]}")
    for __sva_each in "${__sva_lines[@]}"; do
        [[ $__sva_each == 'declare -'* ]] && __sva_has_hint "${__sva_each::4096}" || continue
        __sva_each=${__sva_each%%=*} __sva_each=${__sva_each##* }
        case $__sva_each in
        '' | _ | __sva_* | BASH_* | PWD | OLDPWD | chpwd_* | *[![:alnum:]_]*) continue ;;
        esac
        __sva_each=$__sva_each=${!__sva_each}
        builtin printf '%s;' "$__sva_each"
        [[ ";$__sva_known" == *";$__sva_each;"* ]] || __sva_new+=("$__sva_each")
    done
    builtin printf ';'
    [[ ! ${1-} && ${#__sva_new[@]} != 0 ]] || return 0
    builtin printf '%s\0' "${__sva_new[@]}" | __sva_digest >>"$__sva_secrets"
}

__sva_look() {
    [[ $__sva_is_due ]] || return 0
    local __sva_options=$-
    builtin set +T # Or the subshell would inherit the traps, and each look would start another.
    __sva_known=("$(__sva_digest_new "$@")") || :
    [[ $__sva_options != *T* ]] || builtin set -T
}

# The first time, note what the job began with, which the daemon knows.
__sva_expect_secrets() {
    __sva_is_due=(1)
    [[ $__sva_known ]] || __sva_look known
}

# Whether the trap that called our caller was sprung outside any function.
__sva_is_outside_functions() {
    local __sva_frame
    for __sva_frame in "${FUNCNAME[@]:2}"; do
        [[ $__sva_frame == source || $__sva_frame == main ]] || return 1
    done
}

# Under `set -T`, RETURN runs after every function too, which is too often to look.
__sva_after_source() {
    __sva_is_outside_functions || return 0
    __sva_keep_trap
    __sva_is_due=(1)
    __sva_look
}

__sva_keep_trap() { :; } # session.bash has a trap to keep.

# Under `set -v`, bash prints a trap each time that it runs. So give ours up, unless the script may
# gain a secret. A session's result then says that its changes were not kept.
__sva_sets_verbose='set *([-+]+([a-zA-Z]) |+([a-z]) )-*([a-zA-Z])@(v*([a-zA-Z])|o verbose) *'
__sva_withdraw() {
    local __sva_text=${BASH_EXECUTION_STRING-$(<"$0")}
    [[ $__sva_text != *@(eval|read)' '* ]] || return 0
    [[ $__sva_text != *=* ]] || ! __sva_has_hint "${__sva_text%=*}=" || return 0
    [[ $(\builtin trap -p EXIT) != *__sva_* ]] || builtin trap -- "${__sva_their_trap:--}" EXIT
    __sva_budget=(0) __sva_traps=(DEBUG RETURN)
}

# This runs before each command. It would slow a long loop several times over, so then it fails.
__sva_note() {
    __sva_look
    __sva_is_due=('')
    local __sva_start=${BASH_COMMAND::200}
    local __sva_first=${__sva_start%%[[:space:]]*}
    case $__sva_start in
    'source '* | '. '* | 'eval '* | 'export '[\"\`\$]*) __sva_expect_secrets ;;
    *=* | 'read '*) ! __sva_has_hint "${__sva_start%=*}=" || __sva_expect_secrets ;;
    esac
    if builtin declare -F -- "$__sva_first" >/dev/null && [[ $__sva_called != *" $__sva_first "* ]]; then
        __sva_called+=" $__sva_first "
        __sva_expect_secrets
    fi
    ((--__sva_budget > 0)) || __sva_expect_secrets # From then on, it looks after each `source`.
    [[ $- != *v* && "$__sva_start " != $__sva_sets_verbose ]] || __sva_withdraw
    ((__sva_budget > 0))
}

# Each trap passes `$_` on, so that it keeps its value, and drops stderr to hide from `set -x`.
# RETURN runs after each `source`. DEBUG would be too late for a subshell that comes next, and does
# not run at all if that is the last command.
trap '{ __sva_after_source "$_"; } 2>/dev/null' RETURN
trap '{ \trap - DEBUG RETURN; __sva_look; } 2>/dev/null' EXIT
