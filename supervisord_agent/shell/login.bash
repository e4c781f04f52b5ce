# Load the user's login and rc files, and record the state. This runs in an interactive bash, because
# most rc files return at once in any other. The arguments name variables that keep their values.

exec 2>&1
__sva_home=$PWD __sva_path=$PATH __sva_kept=$(declare -p -- "$@" 2>/dev/null)
set --

# Start the record again, or what the job's BASH_ENV set and did not export would count as unset.
[[ ! -e $__sva_record ]] || : >"$__sva_record"
unset PROMPT_COMMAND # Tools that find their hook in it would not add it.
__sva_script=sva_load_login_files
__sva_dump start

# The caller's PATH keeps its order, so that a venv which the user has activated still comes first.
__sva_merge_path() {
    local IFS=: __sva_each __sva_front= __sva_back= __sva_ahead=${PATH%%"$__sva_path"*} __sva_all
    builtin read -rd '' -a __sva_all < <(\builtin printf '%s\0' "$PATH")
    for __sva_each in "${__sva_all[@]}"; do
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

# What zsh and fish run: load the user's files, then print the exported variables and the code of
# the prompt's hooks. Under -f, zsh leaves its history alone.
__sva_print='"$__sva_bash" --posix -pc "$__sva_exports" >&9'
__sva_in_zsh='
    __sva_end() { emulate -R zsh; '$__sva_print'; { functions $precmd_functions ""; print -N } >&9; }
    exec() { (( ! $# || ! ZSH_SUBSHELL )) || builtin exec "$@"; }
    zshexit_functions+=(__sva_end)
    for __sva_name in zshenv zprofile zshrc zlogin; do
        for __sva_file in /etc/{,zsh/}${__sva_name:#zshenv} ${ZDOTDIR:-~}/.$__sva_name; do
            [[ ! -f $__sva_file ]] || source $__sva_file
        done
    done
    exit'
__sva_in_fish=$__sva_print'
    functions (functions --handlers | string replace -f "fish_prompt " "") "" >&9; printf "\0" >&9'

# Take what zsh or fish exports. A hook there that asks a tool for its own language, as in
# `direnv export zsh`, becomes one that asks for bash.
__sva_ask() {
    local __sva_answer __sva_hooks __sva_line __sva_name __sva_arguments=(-lic "$__sva_in_fish")
    [[ ${1##*/} == fish ]] || __sva_arguments=(-flic "$__sva_in_zsh")
    builtin type -P -- "$1" >/dev/null || return 0
    { IFS= builtin read -rd '' __sva_answer && builtin read -rd '' __sva_hooks; } < <(
        __sva_bash=$BASH __sva_exports='unset "${!HIST@}" PWD OLDPWD; export -p; printf "\0"' \
            \builtin command "$1" "${__sva_arguments[@]}" 9>&1 >&2 </dev/null
    ) || exit 1
    builtin eval "$__sva_answer" 2>/dev/null
    local __sva_asks='^(eval "\$\()?("?([^ "]*/)?([a-z]+)"?( [a-z-]+)+) (zsh|fish).*(\)"|\| *source)'
    while builtin read -r __sva_line; do
        [[ $__sva_line =~ $__sva_asks ]] || continue
        __sva_name=_${BASH_REMATCH[4]}_hook
        builtin declare -F "$__sva_name" >/dev/null && continue
        builtin eval "$__sva_name() { eval \"\$(${BASH_REMATCH[2]} bash)\"; }"
        PROMPT_COMMAND+=$'\n'$__sva_name
    done < <(\builtin printf '%s\n' "$__sva_hooks")
}

# `exec fish` or `exec tmux` would take with it all that the files have set, so it is skipped.
__sva_exec() {
    [[ $BASHPID == "$$" ]] || builtin exec "$@"
    local __sva_each
    for __sva_each; do [[ /$__sva_each != */@(zsh|fish) ]] || __sva_shell=$__sva_each; done
}

# Most login files load .bashrc themselves, and it must not run twice. An `exec` that only redirects
# has to be the real one. A DEBUG trap of the user's does not expect to run inside functions.
__sva_rc=~/.bashrc
__sva_before_each='{ [[ ! $__sva_rc || ! ${BASH_SOURCE-} -ef $__sva_rc ]] || __sva_rc=
    case $BASH_COMMAND in
    "exec "[0-9\<\>\&{]*) \unset -f exec ;;
    *"trap "*" DEBUG") \set +T ;;
    zsh | fish | /*bin/zsh | /*bin/fish) __sva_shell=$BASH_COMMAND ;;
    *) exec() { __sva_exec "$@"; } ;;
    esac
} 2>/dev/null'

__sva_finish() {
    trap - DEBUG EXIT
    unset -f exec
    __sva_merge_path
    unset GIT_SEQUENCE_EDITOR
    builtin eval "${__sva_kept//declare -/\\declare -g}"
    PWD=$__sva_home __sva_dump end
    (__sva_digest_new) >/dev/null
}

# In braces, so that bash has read all of it before the files define aliases.
{
    trap __sva_finish EXIT
    trap 'exit 143' TERM
    set -T
    trap "$__sva_before_each" DEBUG
    [[ ! -r /etc/profile ]] || . /etc/profile
    PATH=$__sva_path:$PATH # Some systems' /etc/profile replaces it.
    for __sva_file in ~/.bash_profile ~/.bash_login ~/.profile; do
        [[ ! -r $__sva_file ]] || { . "$__sva_file"; break; }
    done
    [[ ! -r $__sva_rc ]] || . "$__sva_rc"
    trap - DEBUG
    [[ /${__sva_shell:=${SHELL-}} != */@(zsh|fish) ]] || __sva_ask "$__sva_shell"
    __sva_finish
}
