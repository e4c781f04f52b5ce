// sva's plugin for OpenCode. `sva setup opencode --install` writes this file, with SETTINGS above.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

// `opencode run` exits as soon as its session is idle.
const HEADLESS = process.argv.includes("run");

export const Sva = async ({ client, directory }) => {
  const lastUserMessages = new Map(); // By session, so that a wake keeps its agent and model.
  const waiters = new Map();
  const placeholders = new Map(); // The news for each, by message.

  function startHook(event, session) {
    const [command, ...args] = SETTINGS.hook;
    const hook = spawn(command, args, { cwd: directory, stdio: ["pipe", "pipe", "ignore"] });
    hook.stdin.on("error", () => {}); // It may have exited.
    const input = { hook_event_name: event, session_id: session, headless: HEADLESS };
    hook.stdin.write(JSON.stringify(input) + "\n");
    return hook;
  }

  // The hook prints one line of news, and marks that as read once it gets a line back.
  async function awaitNews(hook, handOver) {
    const exited = once(hook, "close");
    try {
      for await (const line of createInterface({ input: hook.stdout })) {
        await handOver(JSON.parse(line));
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

  async function wakeOnNews(session) {
    await waiters.get(session)?.done;
    const hook = startHook("Stop", session);
    const waiter = { hook };
    waiters.set(session, waiter);
    waiter.done = awaitNews(hook, (text) => {
      waiter.isHandingOver = true;
      return client.session.promptAsync(prompt(session, { text }));
    }).catch(() => {}); // The news stays unread.
  }

  // A turn goes on if a user message has come meanwhile. So leave an empty one behind each text.
  async function keepTheTurnOpen({ sessionID }) {
    const [code] = await once(startHook("Pending", sessionID), "close");
    if (code === 0) {
      const placeholder = prompt(sessionID, { text: "(sva)", ignored: true }, { noReply: true });
      placeholders.set((await client.session.prompt(placeholder)).data.info.id, null);
    }
  }

  // This runs before each call of the model. If the model had finished, wait here for the news.
  async function fillPlaceholders(_, { messages }) {
    const { id, sessionID } = messages.at(-1).info;
    const reply = messages.findLast(({ info }) => info.role === "assistant");
    if (placeholders.has(id) && !reply.parts.some(({ type }) => type === "tool")) {
      await awaitNews(startHook("Stop", sessionID), (text) => placeholders.set(id, text));
    }
    for (const { info, parts } of messages) {
      const text = placeholders.get(info.id);
      if (text) Object.assign(parts[0], { text, ignored: false });
    }
  }

  return {
    async config(config) {
      config.mcp = { ...config.mcp, sva: SETTINGS.server };
      const rules = (config.permission ??= {});
      const isShellDenied = (rules.bash ?? rules["*"]) === "deny";
      for (const [tool, action] of Object.entries(SETTINGS.permissions)) {
        rules[tool] ??= isShellDenied ? "deny" : action;
      }
    },

    async "chat.message"({ sessionID, variant }, { message }) {
      lastUserMessages.set(sessionID, { ...message, variant });
      const waiter = waiters.get(sessionID);
      if (waiter && !waiter.isHandingOver) waiter.hook.kill(); // The user has begun a turn.
    },

    async "tool.execute.before"({ tool, sessionID }, { args }) {
      if (/^sva_(shell|job_[a-z]+)$/.test(tool)) args.sva_conversation = sessionID;
    },

    ...(HEADLESS
      ? {
          "experimental.text.complete": keepTheTurnOpen,
          "experimental.chat.messages.transform": fillPlaceholders,
        }
      : {
          async event({ event }) {
            if (event.type === "session.idle") await wakeOnNews(event.properties.sessionID);
          },
        }),
  };
};
