// Makes each approved call of OpenCode's bash a job. `harnesses/builtin` says how.

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";

const DEFAULT_LIMIT_MS = Number(process.env.OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS) || 120000;
// The shim must return before OpenCode kills it, and OpenCode must stop a job before its keeper.
const MARGIN_SECONDS = 0.5;
const MASK = /\[masked \$\w+\]/g;

export const SvaShell = async ({ client, directory }) => {
  const blanks = new Map();
  const calls = new Map();
  const masksShown = new Set();

  function ask(session_id, question) {
    const [program, ...args] = SETTINGS.builtin;
    return new Promise((resolve) => {
      const child = execFile(program, args, { cwd: directory }, (_, answer) => resolve(answer));
      child.stdin.on("error", () => {}).end(JSON.stringify({ session_id, ...question }));
    })
      .then(JSON.parse)
      .catch(() => null); // sva is broken, so OpenCode does without it.
  }

  function blankTicket(session) {
    if (!blanks.has(session)) {
      const health = client._client.get({ url: "/global/health" });
      blanks.set(session, health.then(({ data }) => ask(session, { version: data?.version })).catch(() => null));
    }
    return blanks.get(session);
  }

  // Bash reads BASH_ENV before a command, and zsh reads .zshenv in ZDOTDIR. The script that they
  // find there first gives both variables their own values again.
  async function leaveTicket({ sessionID, callID }, { env }) {
    const call = calls.get(`${sessionID} ${callID}`);
    const blank = call && (await blankTicket(sessionID));
    if (!blank || !existsSync(SETTINGS.handover)) return;
    const { BASH_ENV = null, ZDOTDIR = null } = { ...process.env, ...env };
    const { command, timeout } = call.args;
    const ticket = {
      ...blank,
      // Some providers number their calls anew in each message.
      call: { key: call.key, command, timeout: timeout ? timeout / 1000 + 2 * MARGIN_SECONDS : blank.shell_timeout },
      wait: timeout === undefined ? DEFAULT_LIMIT_MS / 1000 - MARGIN_SECONDS : null,
      env: { ...blank.env, BASH_ENV, ZDOTDIR, SVA_BASH_ENV: null, SVA_ZDOTDIR: null },
    };
    try {
      writeFileSync((call.file = `${blank.folder}/${randomUUID()}`), JSON.stringify(ticket));
    } catch {
      return;
    }
    Object.assign(env, {
      SVA_CALL: call.file,
      SVA_BASH_ENV: BASH_ENV ?? "",
      SVA_ZDOTDIR: ZDOTDIR ?? "",
      BASH_ENV: SETTINGS.handover.replace(/[$`\\]/g, "\\$&"),
      ZDOTDIR: dirname(SETTINGS.handover),
    });
  }

  async function showTheCause({ sessionID, callID }, result) {
    const call = calls.get(`${sessionID} ${callID}`);
    calls.delete(`${sessionID} ${callID}`);
    if (!call?.file) return;
    const { truncated, outputPath, exit } = result.metadata;
    if (existsSync(call.file) && exit !== null) {
      rmSync(call.file);
      blanks.set(sessionID, ask(sessionID, { obstacle: "Its shell is neither bash nor zsh." }));
    }
    const excerpt = truncated && exit !== null && (await ask(sessionID, { key: call.key }));
    if (excerpt) result.output = `${excerpt}\nThe whole output is in ${outputPath}`;
    for (const mask of result.output.match(MASK) ?? []) masksShown.add(mask);
  }

  return {
    async "chat.message"({ sessionID }) {
      blankTicket(sessionID); // Meanwhile the model thinks.
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      if (tool === "bash") {
        calls.set(`${sessionID} ${callID}`, { args, key: `${callID}/${randomUUID().slice(0, 8)}` });
      }
      const written = args.content ?? args.newString ?? args.patchText;
      const mask = String(written).match(MASK)?.find((each) => masksShown.has(each));
      if (mask) throw new Error(`${mask} stands for a secret, and would take the place of the real value.`);
    },

    "shell.env": leaveTicket,
    "tool.execute.after": showTheCause,
  };
};
