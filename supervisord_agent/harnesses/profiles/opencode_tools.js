// sva's tools, under the user's permission rules. OpenCode itself judges each command, as it does
// for its `bash` tool. This code only chooses which questions to put to it.

// The oldest OpenCode that is known to let a plugin's tool ask, and to take its JSON Schema.
const OLDEST_VERSION = "1.19.5";
// The permission that makes OpenCode ask about a call whose commands are not known.
const UNCHECKED = "unchecked_sva_command";
const fullName = (tool) => `${SETTINGS.name}_${tool}`;

function toolHooks({ client, directory, worktree }) {
  const server = new Server(directory);
  const canAsk = VERSION.localeCompare(OLDEST_VERSION, "en", { numeric: true }) >= 0;
  let config;

  // The agent's own rules come first, because they override the others.
  const rulesFor = (agent) => [config.agent?.[agent]?.permission, config.permission].map(listRules);

  async function execute(tool, args, context) {
    if (SETTINGS.guarded.includes(tool)) await approve(tool, args, context);
    else await ask(context, fullName(tool), { "*": "*" });
    const call = { name: tool, arguments: { ...args, sva_conversation: context.sessionID } };
    const { content, isError } = await server.request("tools/call", call, context.abort);
    const text = content.map((part) => part.text).join("\n\n");
    if (isError) throw new Error(text);
    return text;
  }

  async function approve(tool, args, context) {
    const command = String(args.command ?? args.input ?? "");
    const call = { conversation: context.sessionID, name: tool, arguments: args };
    const review = await server.request("sva/review", call, context.abort).catch((error) => {
      if (error.code === INVALID_PARAMS || context.abort.aborted) throw error;
      return { commands: { [command]: command }, directories: [], failed: true };
    });

    await askAboutDirectories(review.directories, command, context);

    const name = fullName(tool);
    const rules = rulesFor(context.agent);
    const commands = Object.entries(review.commands);
    const forBash = commands.filter(
      ([each]) => !isOwnRule(decidingRule(rules, name, each), name) || isDeniedByName(rules, each),
    );
    await ask(context, "bash", Object.fromEntries(forBash), { command });
    // A rule for the tool itself also holds for a call with no command, such as a key.
    const forTool = (commands.length ? commands : [["*", "*"]]).filter(([each]) =>
      rules.flat().some((rule) => isOwnRule(rule, name) && matches(rule.pattern, each)),
    );
    await ask(context, name, Object.fromEntries(forTool), { command });

    if (review.failed || (!review.is_complete && (await restrictsCommands(name, context)))) {
      await ask(context, UNCHECKED, { [command]: command }, { command });
    }
  }

  async function askAboutDirectories(all, command, context) {
    const directories = [...new Set(all)].filter(isExternal);
    const patterns = directories.map((each) => join(each, "*"));
    const judged = Object.fromEntries(patterns.map((each) => [each, each]));
    try {
      await ask(context, "external_directory", judged, { command, directories, patterns });
    } catch (error) {
      // OpenCode ends the turn at the user's own refusal, and knows that by the error's class.
      if (error._tag !== "PermissionDeniedError") throw error;
      const advice = "If your shell has moved there, give `fresh: true` to return to the project.";
      throw new Error(`${directories.join(", ")}: ${error.message}\n${advice}`);
    }
  }

  // Outside a repository, OpenCode calls the root its worktree.
  function isExternal(path) {
    const isIn = (folder) => relative(folder, path).split("/")[0] !== "..";
    return !isIn(directory) && (worktree === "/" || !isIn(worktree));
  }

  async function restrictsCommands(name, { agent, sessionID }) {
    const session = await client.session.get({ path: { id: sessionID }, throwOnError: true });
    return [...rulesFor(agent).flat(), ...(session.data.permission ?? [])].some(
      (rule) => rule.action !== "allow" && (isOwnRule(rule, name) || isForBash(rule)),
    );
  }

  const common = {
    async config(given) {
      config = given;
      config.permission ??= {};
      if (!canAsk) config.mcp = { ...config.mcp, [SETTINGS.name]: SETTINGS.server };
      askByDefault(config, canAsk ? [UNCHECKED] : SETTINGS.guarded.map(fullName));
    },

    // Where OpenCode hides `bash` from the model, hide the tools that would only be refused.
    async "chat.message"(_, { message }) {
      for (const name of SETTINGS.guarded.map(fullName)) {
        const last = decidingRule(rulesFor(message.agent), name);
        if (last?.pattern === "*" && last.action === "deny") {
          message.tools = { ...message.tools, [name]: false };
        }
      }
    },
  };

  if (!canAsk) {
    return {
      ...common,
      async "tool.execute.before"({ tool, sessionID }, { args }) {
        if (SETTINGS.tools.map(fullName).includes(tool)) args.sva_conversation = sessionID;
      },
    };
  }

  const define = (tool) => ({
    description: "This tool is out of order. `sva doctor` says why.",
    args: {},
    execute: (args, context) => execute(tool, args, context),
  });

  return {
    ...common,
    tool: Object.fromEntries(SETTINGS.tools.map((tool) => [fullName(tool), define(tool)])),

    async "tool.definition"({ toolID }, definition) {
      const tool = SETTINGS.tools.find((each) => fullName(each) === toolID);
      const offer = tool && (await server.describe());
      const found = offer?.tools.find(({ name }) => name === tool);
      if (!found) return;
      Object.assign(definition, { description: found.description, jsonSchema: found.inputSchema });
      // In the system prompt, they would also reach an agent that is not offered `shell`.
      if (tool === "shell") definition.description += ` ${offer.instructions}`;
    },

    async dispose() {
      server.close();
    },
  };
}

// `patterns` maps each thing to judge to what the answer "always" would allow. A refusal throws.
async function ask(context, permission, patterns, metadata = {}) {
  if (Object.keys(patterns).length === 0) return;
  const always = Object.values(patterns);
  const answer = context.ask({ permission, patterns: Object.keys(patterns), always, metadata });
  // Awaiting anything else would succeed at once, and the command would run unasked.
  if (!answer?.then) throw new Error("sva cannot ask for permission in this OpenCode. Use bash.");
  await answer;
}

// The last rule that matches wins, so these go last, and only if the user has no rule for them.
function askByDefault(config, names) {
  const agents = Object.values(config.agent ?? {}).map((agent) => (agent.permission ??= {}));
  for (const name of names) {
    const hasRule = (rules) => listRules(rules).some((rule) => isOwnRule(rule, name));
    if (hasRule(config.permission)) continue;
    for (const rules of [config.permission, ...agents]) {
      if (!hasRule(rules)) rules[name] = "ask";
    }
  }
}

// The user's rule for a command, or for any. In one set of rules, our tool's beats that of `bash`.
function decidingRule(ruleSets, name, command) {
  for (const rules of ruleSets) {
    const fitting = rules.filter((rule) => command === undefined || matches(rule.pattern, command));
    const rule = fitting.findLast((each) => isOwnRule(each, name)) ?? fitting.findLast(isForBash);
    if (rule) return rule;
  }
}

// Denying all of `bash` may only choose the tool. Denying one command holds for every tool.
function isDeniedByName(ruleSets, command) {
  const rule = decidingRule(ruleSets, "bash", command);
  return rule?.action === "deny" && rule.pattern !== "*";
}

function listRules(rules = {}) {
  return Object.entries(rules).flatMap(([permission, actions]) =>
    Object.entries(typeof actions === "string" ? { "*": actions } : actions).map(
      ([pattern, action]) => ({ permission, pattern, action }),
    ),
  );
}

function isOwnRule(rule, name) {
  return rule !== undefined && rule.permission !== "*" && matches(rule.permission, name);
}

function isForBash(rule) {
  return matches(rule.permission, "bash");
}

// As in OpenCode, `git push *` also matches `git push`.
function matches(wildcard, text) {
  const source = wildcard.replace(/\W/g, (sign) => ({ "*": ".*", "?": "." })[sign] ?? `\\${sign}`);
  return new RegExp(`^${source.replace(/\\ \.\*$/, "( .*)?")}$`, "s").test(text);
}
