# Run the prompt's hooks that load a directory's environment: at the start, and again after a `cd`,
# so that `cd project && tool` works. prelude.py sets __sva_hooks. This builds on session.bash.

__sva_last=('')

__sva_prompt() {
    local - IFS=$' \t\n' HISTFILE=/dev/null __sva_each __sva_on_interrupt=$(\builtin trap -p INT)
    builtin set +aefuxC
    __sva_expect_secrets
    for __sva_each in "${__sva_hooks[@]}"; do
        builtin eval -- "$__sva_each" </dev/null >/dev/null 2>&9 9>&-
    done
    builtin eval -- "$__sva_on_interrupt" # direnv resets it.
    __sva_look
    __sva_prompted=("${PWD-}")
}

# A command such as `direnv allow` is followed by a prompt too, since `_direnv_hook` names it. But
# not inside a pipeline, where `$_` stays as it was: bash 5.0 would lose the stages' exit codes.
__sva_step_with_hooks() {
    if [[ ${PWD-} != "$__sva_prompted" ||
        ${__sva_hooks[*]} == *_"${__sva_words[-1]:- }"_* && ${__sva_was[2]} != "$__sva_last" ]]; then
        __sva_prompt
    fi
    __sva_last=("${__sva_was[2]}")
    __sva_step "$1"
}

# No trap runs in a subshell, or just before one. So for a script that may have one, as in
# `(cd project && tool)`, `cd` itself runs the hooks. A `cd` of the user's own is left alone.
if ! builtin declare -F cd >/dev/null &&
    [[ " $(<"${SVA_ARTIFACTS%/*}/command")" == *[[:space:]\;\&\|]\(* ]]; then
    cd() {
        builtin cd "$@" || return
        { [[ ${FUNCNAME[1]-main} != main ]] || __sva_prompt; } 9>&2 2>/dev/null
        builtin return 0
    }
fi

sva_load_login_files() { :; } # Its second job is there only for the first prompt.
