description: Gemini CLI
tools: [node]
install: npm install --global @google/gemini-cli
install_hosts: ["@npm"]
command: [gemini, --yolo]
secrets:
  GEMINI_API_KEY: [generativelanguage.googleapis.com]
gateway_env: [GOOGLE_GEMINI_BASE_URL]
host_config:
  copy: [.gemini/GEMINI.md, .gemini/commands, .gemini/skills]
  settings: [.gemini/settings.json]
