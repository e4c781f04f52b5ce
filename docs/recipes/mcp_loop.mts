// An agent loop in TypeScript, with sva as its shell. See ../adapter.md.
//   npm install @modelcontextprotocol/client @anthropic-ai/sdk tsx
//   node --import tsx mcp_loop.mts MODEL CHAT [PROMPT]
// With BOX_EXEC="docker exec -i box", sva runs inside that box, and this machine needs no Python.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { text as readAll } from "node:stream/consumers";
import Anthropic from "@anthropic-ai/sdk";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [model, chat, prompt] = process.argv.slice(2);
const exec = process.env.BOX_EXEC?.match(/\S+/g) ?? [];
const [command, ...args] = [...exec, "sva"];
const file = `${chat}.json`;
const messages: Anthropic.MessageParam[] = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];

function add(message: Anthropic.MessageParam) {
  messages.push(message);
  writeFileSync(`${file}.new`, JSON.stringify(messages));
  renameSync(`${file}.new`, file);
}

async function answerCalls({ afterCrash = false } = {}) {
  const results: Anthropic.ToolResultBlockParam[] = [];
  for (const call of messages.at(-1)?.content ?? []) {
    if (typeof call === "string" || call.type !== "tool_use") continue;
    const key = `${messages.length}/${call.id}`;
    const request = afterCrash && call.name === "shell"
      ? { name: "shell", _meta: { "sva/pickUp": key } }
      : { name: call.name, arguments: call.input as Record<string, unknown>, _meta: { "sva/key": key } };
    const { content, isError } = await sva.callTool(request, { timeout: 70_000 });
    const text = content.find((part) => part.type === "text")?.text;
    results.push({ type: "tool_result", tool_use_id: call.id, content: text, is_error: isError });
  }
  if (results.length) add({ role: "user", content: results });
}

// Waits for news of a job, and adds it to the conversation. Returns false if no job is left.
async function addNews() {
  const hook = spawn(command, [...args, "hook", "--attached", "--owner", chat]);
  createInterface(hook.stdout).on("line", (news) => {
    add({ role: "user", content: JSON.parse(news) });
    hook.stdin.write("saved\n"); // Without this answer, the next hook would tell the same news.
  });
  const [error, [status]] = await Promise.all([readAll(hook.stderr), once(hook, "close")]);
  if (status !== 0 && status !== 2) throw new Error(error);
  return status === 2;
}

const sva = new Client({ name: "recipe", version: "1" });
// The transport passes on only a few variables by default, and an exec may need DOCKER_HOST or the like.
const env = exec.length ? (process.env as Record<string, string>) : undefined;
await sva.connect(new StdioClientTransport({ command, args: [...args, "mcp", "--owner", chat], env }));
const tools = (await sva.listTools()).tools.map(({ name, description, inputSchema }) => (
  { name, description, input_schema: inputSchema as Anthropic.Tool.InputSchema }
));
const request = { model, max_tokens: 4096, system: sva.getInstructions(), tools, messages };

await answerCalls({ afterCrash: true });
if (prompt) add({ role: "user", content: prompt });
do {
  while (messages.at(-1)?.role === "user") {
    const reply = await new Anthropic().messages.stream(request).finalMessage();
    // Save the reply before its calls run. The API refuses a conversation with an empty reply.
    add({ role: "assistant", content: reply.content.length ? reply.content : "Waiting." });
    for (const block of reply.content) if (block.type === "text") console.log(block.text);
    await answerCalls();
  }
} while (await addNews());
await sva.close();
