// sva's mod for Claude Code. `sva setup claude-code --install` writes it, with SETTINGS above.
//
// It holds `shell` and `job_send` to the user's rules and hooks for Bash. Nothing else approves
// these two tools, so Claude Code asks about each call if this file is blocked or broken.

const GUARDED = { tool: /^mcp__plugin_sva_sva__(shell|job_send)$/ };
const REHEARSAL = { tool: "Bash", description: /^sva is asking the hooks / };
const NOT_RUN = { deny: "sva only asked the hooks about this command." };
const OUTSIDE = "sva runs this outside Claude Code's sandbox.";

const rehearsals = new Map(); // What the hooks have said, by the description of the call.
const awaitingApproval = new Map(); // The commands that the hooks have not seen, by call.

export function register(on) {
  on("tool.check", GUARDED, judge).catch(async ($, e, next) => {
    const own = await next(e);
    return own.decision === "deny" ? own : ask("sva could not check your rules for Bash.");
  });

  // A hook's refusal beats an approval, as it does for Bash.
  on("tool.run", GUARDED, async ($, e, next) => {
    const commands = awaitingApproval.get(e.tool_use_id) ?? [];
    awaitingApproval.delete(e.tool_use_id);
    const objection = await hooksObjection($, commands);
    return objection?.decision === "deny" ? { deny: objection.reason } : next(e);
  });

  on("classic.PreToolUse", REHEARSAL, async ($, e, next) => {
    rehearsals.set(e.description, await next(e));
    return NOT_RUN;
  }).catch(() => NOT_RUN);
  on("tool.run", REHEARSAL, () => NOT_RUN); // In case the hook above is ever skipped.

  if (SETTINGS.builtin) registerShell(on);
}

async function judge($, e, next) {
  const own = await next(e);
  if (own.decision === "deny") return own;
  if (!(await $.tool.list()).some(({ name }) => name === "Bash")) return withoutBash($, own);
  const { commands, isLikeBash } = await asBash($, e);
  const verdict = await byTheRules($, own, commands, isLikeBash);
  if (verdict.decision === "allow") return (await hooksObjection($, commands)) ?? verdict;
  if (verdict.decision === "ask") awaitingApproval.set(e.tool_use_id, commands);
  return verdict;
}

// The user has turned Bash off, either to have no shell or to have only ours. A rule says which.
async function withoutBash($, own) {
  if (!own.rule) return { decision: "deny", reason: "Bash is off, and no rule allows this tool." };
  const { deny = [], ask: asked = [] } = (await $.settings.read()).permissions ?? {};
  const hasRules = [...deny, ...asked].some((rule) => rule.startsWith("Bash("));
  return hasRules ? ask("sva cannot check your rules for Bash while Bash is off.") : own;
}

// What Bash must be allowed to run. Only if `isLikeBash` would that do all that our call does.
async function asBash($, { tool, input, tool_use_id }) {
  // Typed text may go to any program, or finish an earlier line.
  if (tool.endsWith("job_send")) return { commands: input.input ? [input.input] : [] };

  const question = { meta: { "claudecode/toolUseId": tool_use_id }, call: input };
  const answer = await $.mcp.call("plugin:sva:sva", "job_list", { sva_place_of: question });
  const { directory, is_plain } = JSON.parse(answer.content[0].text);
  const commands = [input.command];
  if (directory && directory !== (await $.session.cwd())) {
    commands.push(`cd '${directory.replaceAll("'", "'\\''")}' && ${input.command}`);
  }
  return { commands, isLikeBash: is_plain && !input.ready?.http };
}

// `own` is Claude Code's verdict on our tool itself.
async function byTheRules($, own, commands, isLikeBash) {
  const { sandbox } = await $.settings.read();
  if (sandbox?.enabled && sandbox.allowUnsandboxedCommands === false) {
    return { decision: "deny", reason: `${OUTSIDE} The settings forbid that, so use Bash.` };
  }
  // Without this flag, Claude Code would approve a command because its sandbox confines it.
  const check = (command) =>
    $.tool.check({ tool: "Bash", input: { command, dangerouslyDisableSandbox: true } });
  const verdicts = await Promise.all(commands.map(check));
  const objection =
    verdicts.find(({ decision }) => decision === "deny") ?? [own, ...verdicts].find(isExplicitAsk);
  if (objection) return objection;

  const bashMay = isLikeBash && verdicts.every(({ decision }) => decision === "allow");
  const isAllowed = own.decision === "allow";
  if (sandbox?.enabled && !SETTINGS.hasSandbox) return isAllowed && bashMay ? own : ask(OUTSIDE);
  return !isAllowed && (SETTINGS.trust || bashMay) ? { decision: "allow" } : own;
}

// Someone wanted this question, as opposed to there being no rule that allows the call.
function isExplicitAsk({ decision, rule, hook, setting, plugin, ceiling }) {
  return decision === "ask" && Boolean(rule || hook || setting || plugin || ceiling);
}

// PreToolUse hooks run only for a real call. So begin one, and refuse it once they have answered.
// A command gets this far only if it is approved, because Claude Code asks nobody about our calls.
async function hooksObjection($, commands) {
  let objection;
  for (const command of commands) {
    const description = `sva is asking the hooks (${crypto.randomUUID()})`;
    await $.tool.call({ tool: "Bash", command, description });
    const said = rehearsals.get(description);
    rehearsals.delete(description);
    if (said.deny !== undefined) return { decision: "deny", reason: said.deny };
    if (said.ask !== undefined) objection = ask(said.ask);
    else if ((said.updatedInput?.command ?? command) !== command) {
      objection ??= ask("A hook of yours would change this command. sva runs it as it is.");
    }
  }
  return objection;
}

function ask(reason) {
  return { decision: "ask", reason };
}
