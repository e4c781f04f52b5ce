// Plays OpenCode for sva's plugin, and prints what the plugin asked and what each call gave.
//
// node opencode_stand_in.mjs PLUGIN SCENE

const [plugin, json] = process.argv.slice(2);
const { version, config, calls, refuses, cannotAsk } = JSON.parse(json);
process.execArgv.push(`--user-agent=opencode/${version}`);

const directory = process.cwd();
const client = { session: { get: async () => ({ data: {} }) } };
const hooks = await (await import(plugin)).Sva({ client, directory, worktree: "/" });
await hooks.config(config);
const message = { agent: "build" };
await hooks["chat.message"]({ sessionID: "one" }, { message, parts: [] });

const outcomes = [];
for (const [tool, args] of calls) {
  const asked = {};
  async function ask({ permission, patterns }) {
    asked[permission] = patterns;
    if (permission === refuses) throw new Error("refused");
  }
  const abort = new AbortController().signal;
  const context = { sessionID: "one", agent: "build", abort, ask: cannotAsk ? () => ({}) : ask };
  const said = await hooks.tool[`sva_${tool}`].execute(args, context).catch(String);
  outcomes.push({ asked, said });
}
await hooks.dispose?.();
const hidden = Object.keys(message.tools ?? {});
console.log(JSON.stringify({ config, hidden, outcomes, offers_tools: "tool" in hooks }));
