description: Claude Code
tools: [node]
install: npm install --global --allow-scripts=@anthropic-ai/claude-code @anthropic-ai/claude-code && claude --version
install_hosts: ["@npm"]
command: [claude, --dangerously-skip-permissions]
secrets:
  ANTHROPIC_API_KEY: [api.anthropic.com]
  CLAUDE_CODE_OAUTH_TOKEN: [api.anthropic.com]
gateway_env: [ANTHROPIC_BASE_URL]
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
