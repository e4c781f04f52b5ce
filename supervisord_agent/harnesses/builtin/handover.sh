# Bash or zsh reads this before a call's command, and may have the user's aliases and options.
# The lines are joined into one, so each command ends in a semicolon.
if \builtin [ -e "${SVA_CALL-}" ]; then
  __sva_code=0;
  # Claude Code has zsh hide its arguments from `pkill -f`. That erases them, so the shim has a copy.
  \builtin [ -z "${ZSH_VERSION-}" ] || \builtin jobs -Z _;
  { __sva_job=$(\builtin export SVA_ZSH="${ZSH_ARGZERO-}" SVA_SCRIPT="${ZSH_EXECUTION_STRING-}";
    SHLVL=$((SHLVL - 1));
    \exec @SHIM@ $$ 3>&1 >&4 4>&- 2>/dev/null) || __sva_code=$?; } 4>&1;
  case $__sva_job in
  sentdone) \builtin exit "$__sva_code" ;;
  sent)
    \builtin printf '\n%s\n' 'sva: This is not the result. The command may have started, and may
      still be running. Call job_list before you run it again.';
    \builtin exit 125 ;;
  esac;
  \command rm -f -- "$SVA_CALL";
fi;
\builtin unset SVA_CALL __sva_code __sva_job
