// A session with `sva mcp` on the official TypeScript client: node session.js ERA COMMAND...
import assert from "node:assert/strict";
import { once, EventEmitter } from "node:events";
import { readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { execFileSync } from "node:child_process";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, command, ...args] = process.argv.slice(2);
const modern = era >= "2026";
const updates = new EventEmitter();

async function connect() {
  const transport = new StdioClientTransport({ command, args, env: process.env });
  const versionNegotiation = { mode: modern ? { pin: era } : "legacy" };
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation });
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => {
    updates.emit(params.uri);
  });
  await client.connect(transport);
  assert.equal(client.getNegotiatedProtocolVersion(), era);
  return [client, transport.pid];
}

let [client, pid] = await connect();
const call = (name, given = {}, options) => client.callTool({ name, arguments: given }, options);
const subscribe = (uri) =>
  modern ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri });
const open = (fifo) => writeFile(fifo, "\n");
execFileSync("mkfifo", ["build", "deploy"]);
assert.equal((await client.listTools()).tools.length, 6);

// A quick result. On a very busy machine even this is promoted.
let quick = await call("shell", { command: "echo hello; exit 3" });
if (quick.structuredContent.state === "running") quick = await call("job_wait");
assert.equal(quick.structuredContent.exit_code, 3);
assert.match(quick.content[0].text, /\nhello$/);

// Promotion, its notification, and the replay to a late subscriber.
const [text, link] = (await call("shell", { command: "read < build; echo built" })).content;
assert.match(text.text, /STILL RUNNING/);
assert.match(link.name, /echo built/);
if (modern) await subscribe(link.uri);
await Promise.all([once(updates, link.uri), open("build")]);
await Promise.all([once(updates, link.uri), subscribe(link.uri)]);
const job = JSON.parse((await client.readResource({ uri: link.uri })).contents[0].text);
assert.deepEqual([job.state, job.exit_code, job.tail], ["succeeded", 0, "built\n"]);

// A heartbeat, at which the call is cancelled.
const handle = await call("shell", { command: "echo run >> runs; read < deploy; echo deployed" });
assert.match(handle.content[0].text, /<task_notification>/);
const { id } = handle.structuredContent;
const cancel = new AbortController();
const options = { signal: cancel.signal, onprogress: () => cancel.abort("heard a heartbeat") };
await assert.rejects(call("job_wait", { job_ids: [id] }, options), /heard a heartbeat/);
assert.match((await call("job_list")).content[0].text, /STILL RUNNING/);

// The server is killed, and the next one finds the job. No era differs in this, so one will do.
if (!modern) {
  process.kill(pid, "SIGKILL");
  await client.close();
  [client] = await connect();
  assert.ok((await call("job_list")).content[0].text.includes(id));
  await open("deploy");
  assert.equal((await call("job_wait")).structuredContent.tail, "deployed\n");
  assert.equal(readFileSync("runs", "utf8"), "run\n");
}
await client.close();
console.log("complete");
