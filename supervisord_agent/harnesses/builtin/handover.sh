# Bash or zsh reads this before a call's command, and may have the user's aliases and options.
# The lines are joined into one, so each ends in a semicolon.
if \builtin [ -e "${SVA_CALL-}" ]; then
  __sva_code=0;
  { __sva_job=$(@SHIM@ $$ 3>&1 >&4 4>&- 2>/dev/null) || __sva_code=$?; } 4>&1;
  \builtin [ "$__sva_job" != sent ] || \builtin exit "$__sva_code";
  \command rm -f -- "$SVA_CALL";
fi;
\builtin unset SVA_CALL __sva_code __sva_job
