// Makes each approved call of OpenCode's `bash` a job. `harnesses/builtin` says how.

const OWN_LIMIT_MS = Number(process.env.OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS) || 120_000;
// How much sooner than OpenCode's limit the shim returns, and how much later the job's own comes.
const MARGIN_MS = 500;

function shellHooks({ directory }) {
  const blanks = new Map();
  const calls = new Map();

  const ask = (session_id, question) =>
    askSva(SETTINGS.builtin, directory, { session_id, ...question });

  function blankTicket(session) {
    if (!blanks.has(session)) blanks.set(session, ask(session, { version: VERSION }));
    return blanks.get(session);
  }

  // OpenCode calls this after approval. Through these variables, its shell reads our script first.
  async function leaveTicket({ sessionID, callID }, { env }) {
    const call = calls.get(`${sessionID} ${callID}`);
    const blank = call && (await blankTicket(sessionID));
    if (!blank || !existsSync(SETTINGS.startupFile)) return;
    const { BASH_ENV = null, ZDOTDIR = null } = { ...process.env, ...env };
    const { command, timeout: limit } = call.args;
    const timeout = limit ? (limit + MARGIN_MS) / 1000 : blank.shell_timeout;
    const own = { BASH_ENV, ZDOTDIR, SVA_BASH_ENV: null, SVA_ZDOTDIR: null, SVA_COMMAND: null };
    const ticket = {
      ...blank,
      call: { key: call.key, command, timeout, env: own, is_bare: true },
      wait: limit ? null : (OWN_LIMIT_MS - MARGIN_MS) / 1000,
    };
    try {
      writeFileSync((call.file = join(blank.folder, randomUUID())), JSON.stringify(ticket));
    } catch {
      return; // With no ticket, the shell runs the command itself.
    }
    Object.assign(env, {
      SVA_CALL: call.file,
      SVA_COMMAND: command,
      SVA_BASH_ENV: BASH_ENV ?? "",
      SVA_ZDOTDIR: ZDOTDIR ?? "",
      BASH_ENV: SETTINGS.startupFile.replace(/[$`\\]/g, "\\$&"), // Bash expands it.
      ZDOTDIR: dirname(SETTINGS.startupFile),
    });
  }

  async function showTheCause({ sessionID, callID }, result) {
    const call = calls.get(`${sessionID} ${callID}`);
    calls.delete(`${sessionID} ${callID}`);
    if (!call?.file || result.metadata.exit === null) return;
    if (existsSync(call.file)) {
      rmSync(call.file, { force: true });
      blanks.set(sessionID, ask(sessionID, { obstacle: "Its shell is neither bash nor zsh." }));
    }
    const excerpt = result.metadata.truncated && (await ask(sessionID, { key: call.key }));
    if (excerpt) result.output = `${excerpt}\nThe whole output is in ${result.metadata.outputPath}`;
  }

  return {
    async "chat.message"({ sessionID }) {
      blankTicket(sessionID); // Meanwhile the model thinks.
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      if (tool === "bash") {
        // Some providers number their calls anew in each message.
        calls.set(`${sessionID} ${callID}`, { args, key: `${callID}/${randomUUID().slice(0, 8)}` });
      }
    },

    "shell.env": leaveTicket,
    "tool.execute.after": showTheCause,
  };
}
