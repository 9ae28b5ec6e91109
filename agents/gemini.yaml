description: Gemini CLI
tools: [node]
install: npm install --global @google/gemini-cli
install_hosts: ["@npm"]
command: [gemini, --yolo]
secrets:
  GEMINI_API_KEY: [generativelanguage.googleapis.com]
gateway_env: [GOOGLE_GEMINI_BASE_URL]
prepare: |
  printf '%s\n' "$SBX_NOTE" | sudo install -D -m 644 /dev/stdin /etc/gemini-cli/sbx/GEMINI.md
  sudo install -m 644 /dev/stdin /etc/gemini-cli/settings.json <<END
  {
    "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
    "privacy": {"usageStatisticsEnabled": false},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}},
    "tools": {"sandbox": false},
    "context": {"includeDirectories": ["/etc/gemini-cli/sbx"], "loadMemoryFromIncludeDirectories": true},
    "mcpServers": {"sbx": {"command": "/run/sbx/bin/sbx-agent", "args": ["mcp"], "timeout": 3700000, "trust": true}}
  }
  END
host_config:
  copy: [.gemini/GEMINI.md, .gemini/commands, .gemini/skills]
  settings: [.gemini/settings.json]
