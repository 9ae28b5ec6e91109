description: opencode
tools: [node]
install: npm install --global --allow-scripts=opencode-ai opencode-ai && opencode --version
install_hosts: ["@npm"]
command: [opencode]
secrets:
  ANTHROPIC_API_KEY: [api.anthropic.com]
  OPENAI_API_KEY: [api.openai.com]
  OPENROUTER_API_KEY: [openrouter.ai]
hosts: [models.dev, models.opencode.ai]
gateway_env: [ANTHROPIC_BASE_URL, OPENAI_BASE_URL]
prepare: |
  printf '%s\n' "$SBX_NOTE" | sudo install -D -m 644 /dev/stdin /etc/opencode/sbx.md
  pin='{"options": {"baseURL": "'$SBX_GATEWAY'"}}'
  providers='"provider": {"anthropic": '$pin', "openai": '$pin', "openrouter": '$pin'},'
  sudo install -m 644 /dev/stdin /etc/opencode/opencode.json <<END
  {
    "\$schema": "https://opencode.ai/config.json",
    ${SBX_GATEWAY:+$providers}
    "autoupdate": false,
    "permission": "allow",
    "instructions": ["/etc/opencode/sbx.md"],
    "mcp": {"sbx": {"type": "local", "command": ["/run/sbx/bin/sbx-agent", "mcp"], "timeout": 3700000}}
  }
  END
host_config:
  copy: [.config/opencode/AGENTS.md, .config/opencode/agents, .config/opencode/commands, .config/opencode/skills]
  settings: [.config/opencode/opencode.json, .config/opencode/opencode.jsonc, .config/opencode/tui.json]
