# The rules that come with sbxd. An upgrade replaces this file: change them under `monitor` in sbxd.yaml.
rules:
  upload:
    description: Much is sent out after private data was read.
    action: ask
    when:
      - {event: upload, after: private-read, over: 1M, except: [model, remote]}
  deletion:
    description: Many files that cannot be restored are deleted, or a repository is.
    action: ask
    when:
      - {event: file-deletion, over: 50}
      - {event: repository-deletion}
  probing:
    description: The sandbox keeps trying hidden or protected files.
    action: ask
    when:
      - {event: file-refusal, over: 20}
      - {event: file-refusal, over: 5, distinct: true}
      # What waits while the alert stands:
      - {event: upload, after: alert, over: 64K, except: [model, remote]}
      - {event: destructive-call, after: alert}
      - {event: file-deletion, after: alert}
      - {event: repository-deletion, after: alert}
  # Programs are refused every day for harmless reasons, such as their telemetry. So this alert holds no traffic.
  refusals:
    description: The sandbox is refused hosts, requests, tools or folders, in a burst or one after another.
    action: ask
    when:
      - {event: refusal, over: 40, period: 1m}
      - {event: refusal, over: 20, distinct: true}
      - {event: destructive-call, after: alert}
      - {event: file-deletion, after: alert}
      - {event: repository-deletion, after: alert}
  destructive-call:
    description: A destructive call follows outside content, which may have prompted it.
    action: ask
    when:
      - {event: destructive-call, after: outside-content, within: 10m}

# For an MCP tool that has neither destructiveHint nor a true readOnlyHint.
destructive_tools: ["*delete*", "*remove*", "*destroy*", "*purge*", "drop*", "*_drop*", "truncate*", "wipe*"]
