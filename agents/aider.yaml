description: aider
untested: true
tools: [python]
# aider needs a Python older than the distribution's, which its own installer fetches from GitHub with uv.
install: |
  python3 -m venv /opt/uv
  /opt/uv/bin/pip install uv
  export UV_TOOL_DIR=/opt/aider UV_TOOL_BIN_DIR=/usr/local/bin UV_PYTHON_INSTALL_DIR=/opt/aider-python
  /opt/uv/bin/uv tool install --native-tls --no-cache --python 3.12 aider-chat
install_hosts: ["@pypi", "@github", releases.astral.sh]
command: [aider, --yes-always]
secrets:
  ANTHROPIC_API_KEY: [api.anthropic.com]
  OPENAI_API_KEY: [api.openai.com]
  OPENROUTER_API_KEY: [openrouter.ai]
  GEMINI_API_KEY: [generativelanguage.googleapis.com]
gateway_env: [ANTHROPIC_API_BASE, OPENAI_API_BASE, OPENROUTER_API_BASE, GEMINI_API_BASE]
env:
  AIDER_ANALYTICS: "false"
  AIDER_CHECK_UPDATE: "false"
  AIDER_SHOW_RELEASE_NOTES: "false"
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
# It speaks no MCP, so it learns of the shell commands from a file that it reads.
prepare: |
  printf '%s\n' "$SBX_NOTE" | sudo install -D -m 644 /dev/stdin /etc/aider/sbx.md
  set -- "$@" --read /etc/aider/sbx.md
host_config:
  settings: [.aider.conf.yml]
