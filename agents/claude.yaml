description: Claude Code
tools: [node]
install: npm install --global --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code && claude --version
install_hosts: ["@npm"]
command: [claude, --dangerously-skip-permissions]
secrets:
  ANTHROPIC_API_KEY: [api.anthropic.com]
  CLAUDE_CODE_OAUTH_TOKEN: [api.anthropic.com]
gateway_env: [ANTHROPIC_BASE_URL]
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  IS_SANDBOX: "1"
  MCP_TOOL_TIMEOUT: "3700000"
prepare: |
  printf '%s\n' "$SBX_NOTE" | sudo install -D -m 644 /dev/stdin /etc/claude-code/CLAUDE.md
  sudo install -D -m 644 /dev/stdin /etc/claude-code/managed-settings.d/sbx.json <<END
  {"skipDangerousModePermissionPrompt": true, "env": {${SBX_GATEWAY:+\"ANTHROPIC_BASE_URL\": \"$SBX_GATEWAY\"}}}
  END
  # Claude Code keeps its own state in this file, so it is edited, and only when something is missing.
  NODE_EXTRA_CA_CERTS= node <<'END'
  const fs = require("fs"), path = `${process.env.CLAUDE_CONFIG_DIR || process.env.HOME}/.claude.json`;
  const old = fs.existsSync(path) ? fs.readFileSync(path, "utf8") : "", state = {};
  try { Object.assign(state, JSON.parse(old || "{}")); } catch { fs.renameSync(path, `${path}.damaged`); }
  state.hasCompletedOnboarding = true;
  ((state.projects ??= {})[process.cwd()] ??= {}).hasTrustDialogAccepted = true;
  (state.mcpServers ??= {}).sbx = {type: "stdio", command: "/run/sbx/bin/sbx-agent", args: ["mcp"]};
  if (process.env.ANTHROPIC_API_KEY)
    state.customApiKeyResponses = {approved: [process.env.ANTHROPIC_API_KEY.slice(-20)], rejected: []};
  const text = JSON.stringify(state, null, 2), draft = `${path}.${process.pid}`;
  if (text !== old.trim()) {
    fs.mkdirSync(require("path").dirname(path), {recursive: true});
    fs.writeFileSync(draft, text, {mode: 0o600});
    fs.renameSync(draft, path);
  }
  END
login:
  secret: CLAUDE_CODE_OAUTH_TOKEN
  authorize_url: https://claude.com/cai/oauth/authorize
  token_url: https://platform.claude.com/v1/oauth/token
  client_id: 9d1c250a-e61b-44d9-88ed-5944d1962f5e
  scope: user:inference
  redirect_uri: http://localhost/callback
  paste_redirect_uri: https://platform.claude.com/oauth/code/callback
  parameters: {code: "true"}
  json: true
host_config:
  copy: [.claude/CLAUDE.md, .claude/agents, .claude/commands, .claude/output-styles, .claude/rules, .claude/skills]
  settings: [.claude/settings.json, .claude/keybindings.json]
