install_data('aider.yaml', 'claude.yaml', 'codex.yaml', 'gemini.yaml', 'opencode.yaml',
             install_dir: helper_dir / 'agents')
