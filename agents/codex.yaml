description: Codex
tools: [node]
install: npm install --global @openai/codex
install_hosts: ["@npm"]
command: [codex, --dangerously-bypass-approvals-and-sandbox]
secrets:
  OPENAI_API_KEY: [api.openai.com]
  CODEX_OAUTH_TOKEN: [chatgpt.com]
gateway_env: [OPENAI_BASE_URL]
prepare: |
  project=$(printf %s "$PWD" | sed 's/[\\"]/\\&/g' | tr '[:cntrl:]' '?')
  sudo install -D -m 644 /dev/stdin /etc/codex/config.toml <<END
  developer_instructions = "$SBX_NOTE"
  check_for_update_on_startup = false
  ${OPENAI_BASE_URL:+openai_base_url = \"$OPENAI_BASE_URL\"}
  analytics.enabled = false
  tui.show_tooltips = false
  # A shared server would end with the first session, and see only its folders. The rest need further hosts.
  features = { daemon_auto_start = false, api_key_model_discovery = false, apps = false, plugins = false }
  projects."$project".trust_level = "trusted"
  mcp_servers.sbx = { command = "/run/sbx/bin/sbx-agent", args = ["mcp"], tool_timeout_sec = 3700 }
  END
  if [ -n "$SBX_GATEWAY" ]; then # flags come before the user's own config.toml
    shift
    set -- codex -c "openai_base_url=\"$SBX_GATEWAY\"" -c 'model_provider="openai"' "$@"
  fi
  # Codex does not sign in from a variable. Of the token that names the account it reads only the claims.
  mkdir -p "${CODEX_HOME:=$HOME/.codex}"
  if [ -n "$OPENAI_API_KEY" ]; then
    printf '{"auth_mode": "apikey", "OPENAI_API_KEY": "%s"}\n' "$OPENAI_API_KEY"
  else
    claims=$(printf '{"https://api.openai.com/auth": {"chatgpt_account_id": "%s", "chatgpt_plan_type": "%s"}}' \
      "$CODEX_ACCOUNT_ID" "$CODEX_PLAN_TYPE" | basenc --base64url -w0 | tr -d =)
    cat <<END
  {"auth_mode": "chatgptAuthTokens", "OPENAI_API_KEY": null, "last_refresh": "$(date -u +%FT%TZ)",
   "tokens": {"id_token": "e30.$claims.x", "access_token": "$CODEX_OAUTH_TOKEN", "refresh_token": "",
              "account_id": "$CODEX_ACCOUNT_ID"}}
  END
  fi >"$CODEX_HOME/auth.json"
login:
  secret: CODEX_OAUTH_TOKEN
  authorize_url: https://auth.openai.com/oauth/authorize
  token_url: https://auth.openai.com/oauth/token
  client_id: app_EMoamEEZ73f0CkXaXp7hrann
  scope: openid profile email offline_access
  redirect_uri: http://127.0.0.1:1455/auth/callback
  parameters: {id_token_add_organizations: "true", codex_cli_simplified_flow: "true", originator: codex_cli_rs}
  claims:
    CODEX_ACCOUNT_ID: ["https://api.openai.com/auth", chatgpt_account_id]
    CODEX_PLAN_TYPE: ["https://api.openai.com/auth", chatgpt_plan_type]
host_config:
  copy: [.codex/AGENTS.md, .codex/prompts, .codex/skills, .agents/skills]
  settings: [.codex/config.toml]
