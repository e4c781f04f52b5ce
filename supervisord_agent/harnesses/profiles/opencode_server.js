// The plugin's connection to `sva mcp`.
//
// OpenCode can ask about an MCP tool only by its name, while a plugin's own tool can have OpenCode
// judge each command. So the plugin is the MCP client, and offers the server's tools as its own.

const START_TIMEOUT_MS = 30_000;
const INVALID_PARAMS = -32602;

class Server {
  #directory;
  #process;
  #ready;
  #pending = new Map();
  #lastId = 0;

  constructor(directory) {
    this.#directory = directory;
  }

  // Gives the server's instructions and tools, or nothing if it could not start. A failure is
  // remembered until the next request, so that a broken server does not slow each turn.
  async describe() {
    return (this.#ready ??= this.#start()).catch(() => undefined);
  }

  async request(method, params, abort) {
    if (!this.#process) this.#ready = this.#start();
    await this.#ready;
    return this.#request(method, params, abort);
  }

  close() {
    this.#process?.stdin.end();
  }

  async #start() {
    const [command, ...args] = SETTINGS.server.command;
    const server = (this.#process = spawn(command, args, { cwd: this.#directory }));
    let complaint = "";
    server.stderr.on("data", (text) => (complaint = (complaint + text).slice(-500)));
    server.stdin.on("error", () => {}); // It may have exited.
    const lost = (why) => {
      if (this.#process !== server) return;
      this.#process = undefined;
      const advice = "Jobs run on. Call job_list before you start a command again.";
      const error = { message: `sva's server has stopped. ${advice} ${why}`.trim() };
      for (const settle of this.#pending.values()) settle({ error });
    };
    server.on("error", (error) => lost(error.message)).on("close", () => lost(complaint));
    createInterface({ input: server.stdout }).on("line", (line) => {
      try {
        const answer = JSON.parse(line);
        if (!answer.method) this.#pending.get(answer.id)?.(answer);
      } catch {} // A server that is killed can leave half a line.
    });

    const timer = setTimeout(() => server.kill("SIGKILL"), START_TIMEOUT_MS);
    try {
      const clientInfo = { name: "sva's plugin for OpenCode", version: "1" };
      const hello = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo };
      const { instructions } = await this.#request("initialize", hello);
      this.#send({ method: "notifications/initialized" });
      return { instructions, ...(await this.#request("tools/list", {})) };
    } finally {
      clearTimeout(timer);
    }
  }

  #request(method, params, abort) {
    abort?.throwIfAborted();
    const id = ++this.#lastId;
    return new Promise((resolve, reject) => {
      const settle = ({ result, error }) => {
        this.#pending.delete(id);
        abort?.removeEventListener("abort", cancel);
        if (error) reject(Object.assign(new Error(error.message), { code: error.code }));
        else resolve(result);
      };
      // The server then leaves the result unread, so that the model hears of it later.
      const cancel = () => {
        this.#send({ method: "notifications/cancelled", params: { requestId: id } });
        settle({ error: { message: "The call was cancelled." } });
      };
      this.#send({ id, method, params });
      this.#pending.set(id, settle);
      abort?.addEventListener("abort", cancel);
    });
  }

  #send(message) {
    this.#process.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
  }
}
