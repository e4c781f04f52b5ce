// Makes each approved call of Claude Code's Bash a job. `harnesses/builtin` says how.

// Claude Code cuts the middle out of an error that is longer than this.
const LONGEST_ERROR = 10000;
const TICKET_CHECK_MS = 5;
const TICKET_PATIENCE_MS = 10000;

const blanks = new Map();
const sessionsOfTasks = new Map(); // A background command outlasts `/clear`.
let lastCall = Promise.resolve();

async function askSva($, agent_id, question) {
  const stdin = JSON.stringify({ session_id: await $.session.id(), agent_id, ...question });
  try {
    return JSON.parse((await $.process.run(SETTINGS.builtin, { stdin })).stdout);
  } catch {
    return null; // sva is broken, so Claude Code does without it.
  }
}

async function blankTicket($, agent) {
  const [id, sandbox] = await Promise.all([$.session.id(), $.settings.read({ key: "sandbox" })]);
  const isSandboxed = sandbox?.enabled;
  const name = `${id} ${agent} ${isSandboxed}`;
  if (!blanks.has(name)) {
    const obstacle = isSandboxed ? "Its sandbox is on, and a job would run outside that." : null;
    blanks.set(name, askSva($, agent, { version: (await $.session.version()).version, obstacle }));
  }
  return blanks.get(name);
}

// SVA_CALL can name only one ticket, so a call must wait until the one before has its shell.
async function handOver($, call, ticket) {
  const earlier = lastCall;
  let announce;
  lastCall = new Promise((resolve) => (announce = resolve));
  try {
    const before = await earlier;
    for (let ms = 0; before?.isOpen && ms < TICKET_PATIENCE_MS; ms += TICKET_CHECK_MS) {
      if (!(await $.fs.exists(before.file))) break;
      await $.clock.sleep(TICKET_CHECK_MS); // A mod cannot watch a file.
    }
    await Promise.all([
      $.fs.write(call.file, JSON.stringify(ticket)),
      $.env.set("SVA_CALL", call.file),
    ]);
  } catch {
    // With no ticket, the shell runs the command itself.
  } finally {
    announce(call);
  }
}

async function runAsJob($, e, next) {
  const blank = await blankTicket($, e.agentId);
  if (!blank) return next(e);
  const key = e.tool_use_id;
  const call = { file: `${blank.folder}/${crypto.randomUUID()}`, isOpen: true };
  const { handover } = SETTINGS;
  await handOver($, call, { ...blank, call: { key, command: e.command, handover } });
  const ran = await next(e).finally(() => (call.isOpen = false));
  if (ran.result?.backgroundTaskId) sessionsOfTasks.set(key, await $.session.id());
  const isCut = ran.isError ? ran.text?.length > LONGEST_ERROR : ran.result?.persistedOutputPath;
  const excerpt = isCut && !next.signal.aborted && (await askSva($, e.agentId, { key }));
  if (!excerpt) return ran;
  if (ran.isError) {
    if (excerpt.length <= LONGEST_ERROR) return { deny: excerpt, context: ran.context };
    // As an error it would be cut again. Its first line says that the command failed.
    return { result: { stdout: excerpt, stderr: "", interrupted: false }, context: ran.context };
  }
  const { persistedOutputPath, persistedOutputSize, stdoutHoldsOutputEnd, ...rest } = ran.result;
  const stdout = `${excerpt}\nThe whole output is in ${persistedOutputPath}`;
  return { result: { ...rest, stdout }, context: ran.context };
}

// Claude Code says that a background command has ended, and nothing of what it printed.
async function addOutput($, e, next) {
  const content = [...e.message.content];
  for (const [, key] of JSON.stringify(content).matchAll(/<tool-use-id>(.+?)</g)) {
    const session_id = sessionsOfTasks.get(key) ?? (await $.session.id());
    const text = await askSva($, e.agentId, { session_id, key, brief: true });
    if (text) content.push({ type: "text", text });
  }
  return next({ ...e, message: { ...e.message, content } });
}

function registerShell(on) {
  on("session.start", ($, e, next) => {
    blankTicket($).catch(() => {}); // Meanwhile the model thinks.
    return next(e);
  });
  on("tool.run", { tool: "Bash" }, runAsJob);
  on("session.append", { origin: { kind: "task-notification" } }, addOutput);
}
