// docs/recipes/mcp_loop.mts with child_process in place of sva.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import Anthropic from "@anthropic-ai/sdk";

const [model, chat, prompt] = process.argv.slice(2);
const exec = process.env.BOX_EXEC?.match(/\S+/g) ?? [];
const file = `${chat}.json`;
const messages: Anthropic.MessageParam[] = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [];
const tools: Anthropic.Tool[] = [
  { name: "shell", input_schema: { type: "object", properties: { command: { type: "string" } } } },
];

function add(message: Anthropic.MessageParam) {
  messages.push(message);
  writeFileSync(file, JSON.stringify(messages));
}

function answerCalls() {
  const results: Anthropic.ToolResultBlockParam[] = [];
  for (const call of messages.at(-1)?.content ?? []) {
    if (typeof call === "string" || call.type !== "tool_use") continue;
    const [program, ...args] = [...exec, "bash", "-c", (call.input as { command: string }).command];
    const { status, stdout } = spawnSync(program, args, { encoding: "utf8" });
    results.push({ type: "tool_result", tool_use_id: call.id, content: `exit code ${status}\n${stdout}` });
  }
  if (results.length) add({ role: "user", content: results });
}

answerCalls();
if (prompt) add({ role: "user", content: prompt });
while (messages.at(-1)?.role === "user") {
  const reply = await new Anthropic().messages.create({ model, max_tokens: 4096, tools, messages });
  add({ role: "assistant", content: reply.content });
  answerCalls();
}
