description: Codex
tools: [node]
install: npm install --global @openai/codex
install_hosts: ["@npm"]
command: [codex, --dangerously-bypass-approvals-and-sandbox]
secrets:
  OPENAI_API_KEY: [api.openai.com]
  CODEX_OAUTH_TOKEN: [chatgpt.com]
gateway_env: [OPENAI_BASE_URL]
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
