# Bash reads this as its BASH_ENV, and zsh as its .zshenv. It ends by reading the user's own.
unset BASH_ENV ZDOTDIR
[ -z "${SVA_BASH_ENV-}" ] || export BASH_ENV="$SVA_BASH_ENV"
[ -z "${SVA_ZDOTDIR-}" ] || export ZDOTDIR="$SVA_ZDOTDIR"
unset SVA_BASH_ENV SVA_ZDOTDIR
@HANDOVER@
if [ -n "${ZSH_VERSION-}" ]; then
  [ ! -r "${ZDOTDIR:-$HOME}/.zshenv" ] || . "${ZDOTDIR:-$HOME}/.zshenv"
elif [ -n "${BASH_ENV-}" ]; then
  eval "__sva_own=\"${BASH_ENV/#\~/\$HOME}\"" # Bash expands it.
  [ ! -r "$__sva_own" ] || . "$__sva_own"
  unset __sva_own
fi
