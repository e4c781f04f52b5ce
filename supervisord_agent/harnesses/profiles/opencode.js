// sva's plugin for OpenCode. `sva setup opencode --install` writes this file, with SETTINGS above.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { createInterface } from "node:readline";

// `opencode run` exits as soon as its session is idle.
const HEADLESS = process.argv.includes("run");

const VERSION = /--user-agent=opencode\/([\d.]+)/.exec(process.execArgv.join(" "))?.[1] ?? "";

export const Sva = async (project) =>
  joinHooks(
    { "tool.execute.before": refuseMasks },
    toolHooks(project),
    wakingHooks(project),
    SETTINGS.builtin ? shellHooks(project) : {},
  );

// OpenCode's own tools would write a mask over the real secret. The hook exits 2 to refuse that.
async function refuseMasks(_, { args }) {
  const content = String(args?.content ?? args?.newString ?? args?.patchText ?? args?.command);
  if (!content.includes("[masked")) return;
  const [program, ...words] = SETTINGS.hook;
  await new Promise((allow, refuse) => {
    const hook = execFile(program, words, (error, _, reason) =>
      error?.code === 2 ? refuse(new Error(reason.trim())) : allow(),
    );
    const event = { hook_event_name: "PreToolUse", tool_input: { content } };
    hook.stdin.on("error", () => {}).end(JSON.stringify(event));
  });
}

// What a command of sva's answers to this JSON, or null if it says nothing or sva is broken.
function askSva([program, ...args], cwd, question) {
  return new Promise((resolve) => {
    const child = execFile(program, args, { cwd }, (_, answer) => resolve(answer));
    child.stdin.on("error", () => {}).end(JSON.stringify(question));
  })
    .then(JSON.parse)
    .catch(() => null);
}

// Where several parts have the same hook, each runs in turn.
function joinHooks(...parts) {
  const hooks = {};
  for (const [name, hook] of parts.flatMap(Object.entries)) {
    const earlier = hooks[name];
    hooks[name] = earlier ? (...args) => earlier(...args).then(() => hook(...args)) : hook;
  }
  return hooks;
}

function wakingHooks({ client, directory }) {
  const lastUserMessages = new Map(); // By session, so that a wake keeps its agent and model.
  const waiters = new Map();
  const placeholders = new Set();

  function startHook(event, session, headless = false) {
    const [command, ...args] = SETTINGS.hook;
    const hook = spawn(command, args, { cwd: directory, stdio: ["pipe", "pipe", "ignore"] });
    hook.stdin.on("error", () => {}); // It may have exited.
    const input = { hook_event_name: event, session_id: session, headless };
    hook.stdin.write(JSON.stringify(input) + "\n");
    return hook;
  }

  // The hook prints a message as one line, and marks its results as read once it gets a line back.
  async function awaitMessage(hook, deliver) {
    const exited = once(hook, "close");
    try {
      for await (const line of createInterface({ input: hook.stdout })) {
        await deliver(JSON.parse(line));
        hook.stdin.write("\n");
      }
    } finally {
      hook.stdin.end();
      await exited;
    }
  }

  function prompt(session, part, more) {
    const { agent, model, variant } = lastUserMessages.get(session) ?? {};
    const body = { agent, model, variant, parts: [{ type: "text", ...part }], ...more };
    return { path: { id: session }, body, throwOnError: true };
  }

  async function wakeOnMessage(session) {
    await waiters.get(session)?.done;
    const hook = startHook("Stop", session);
    const waiter = { hook };
    waiters.set(session, waiter);
    waiter.done = awaitMessage(hook, (text) => {
      waiter.isDelivering = true;
      return client.session.promptAsync(prompt(session, { text }));
    }).catch(() => {}); // The results stay unread.
  }

  // A resumed conversation must hear of its jobs before it can start one of them again.
  async function remindOfJobs(session_id, parts) {
    const event = { hook_event_name: "SessionStart", session_id };
    const answer = parts.length && (await askSva(SETTINGS.hook, directory, event));
    if (!answer) return;
    const { id, sessionID, messageID } = parts.at(-1);
    const text = answer.hookSpecificOutput.additionalContext;
    parts.push({ id: `${id}s`, sessionID, messageID, type: "text", text, synthetic: true });
  }

  // Nobody can wake a headless run or a subagent once it has ended, so its turn is held open.
  async function isHeld(id) {
    return HEADLESS || Boolean((await client.session.get({ path: { id } })).data?.parentID);
  }

  // A turn goes on if a user message has come meanwhile. So leave an empty one behind each text.
  async function keepTheTurnOpen({ sessionID }) {
    if (!(await isHeld(sessionID))) return;
    const [code] = await once(startHook("Pending", sessionID, true), "close");
    if (code === 0) {
      const placeholder = prompt(sessionID, { text: "(sva)", ignored: true }, { noReply: true });
      placeholders.add((await client.session.prompt(placeholder)).data.info.id);
    }
  }

  // This runs before each call of the model. If the model had finished, wait here for a job.
  async function fillPlaceholder(_, { messages }) {
    const { info, parts } = messages.at(-1) ?? {};
    const reply = messages.findLast((message) => message.info.role === "assistant");
    if (!placeholders.delete(info?.id) || reply.parts.some(({ type }) => type === "tool")) return;
    await awaitMessage(startHook("Stop", info.sessionID, true), async (text) => {
      const inPlace = { messageID: info.id, noReply: true };
      await client.session.prompt(prompt(info.sessionID, { id: parts[0].id, text }, inPlace));
      Object.assign(parts[0], { text, ignored: false });
    });
  }

  return {
    async "chat.message"({ sessionID, variant }, { message, parts }) {
      if (!lastUserMessages.has(sessionID)) await remindOfJobs(sessionID, parts);
      lastUserMessages.set(sessionID, { ...message, variant });
      const waiter = waiters.get(sessionID);
      if (waiter && !waiter.isDelivering) waiter.hook.kill(); // The user has begun a turn.
    },

    "experimental.text.complete": keepTheTurnOpen,
    "experimental.chat.messages.transform": fillPlaceholder,

    async event({ event: { type, properties } }) {
      if (type === "session.idle" && !(await isHeld(properties.sessionID))) {
        await wakeOnMessage(properties.sessionID);
      }
    },
  };
}
