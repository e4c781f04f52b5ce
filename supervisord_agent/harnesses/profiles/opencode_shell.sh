# This stands in for OpenCode's shell, whose path is $1. So no process has the command among its
# arguments, where the command's own `pgrep -f` or `pkill -f` would find it.
@HANDOVER@
set -- "$1" "$SVA_COMMAND"
unset ZDOTDIR
[ -z "$SVA_BASH_ENV" ] || export BASH_ENV="$SVA_BASH_ENV"
[ -z "$SVA_ZDOTDIR" ] || export ZDOTDIR="$SVA_ZDOTDIR"
unset SVA_COMMAND SVA_BASH_ENV SVA_ZDOTDIR
exec "$1" -c "$2"
