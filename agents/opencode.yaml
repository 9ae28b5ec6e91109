description: opencode
tools: [node]
install: npm install --global --allow-scripts=opencode-ai opencode-ai && opencode --version
install_hosts: ["@npm"]
command: [opencode]
secrets:
  ANTHROPIC_API_KEY: [api.anthropic.com]
  OPENAI_API_KEY: [api.openai.com]
  OPENROUTER_API_KEY: [openrouter.ai]
hosts: [models.dev]
host_config:
  copy: [.config/opencode/AGENTS.md, .config/opencode/agents, .config/opencode/commands, .config/opencode/skills]
  settings: [.config/opencode/opencode.json, .config/opencode/opencode.jsonc, .config/opencode/tui.json]
