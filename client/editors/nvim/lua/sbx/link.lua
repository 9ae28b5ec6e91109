-- A connection to sbxd. Nothing here waits, and every callback runs where the whole API may be used.
local uv = vim.uv or vim.loop

local Link = {}
Link.__index = Link

-- The caller may set on_notification(method, params), on_close(), and on_bytes(data) to leave JSON-RPC for frames.
function Link.open()
  local path = vim.g.sbx_socket or vim.env.SBX_SOCKET or "/run/sbx/sbxd.sock"
  local self = setmetatable({ pipe = uv.new_pipe(false), input = "", calls = {}, last_id = 0, unsent = {} }, Link)
  self.pipe:connect(path, vim.schedule_wrap(function(failure)
    if failure or self.closed then
      return self:close(("cannot reach sbxd at %s: %s"):format(path, failure))
    end
    local unsent = table.concat(self.unsent)
    self.unsent = nil
    self:write(unsent)
    self:read()
  end))
  return self
end

-- One piece at a time, so that a guest which writes faster than Neovim draws has to wait.
function Link:read()
  self.pipe:read_start(function(_, data)
    self.pipe:read_stop()
    vim.schedule(function()
      if not data then
        return self:close()
      end
      self:take(data)
      if not self.closed then
        self:read()
      end
    end)
  end)
end

function Link:take(data)
  self.input = self.input .. data
  while not self.closed and not self.on_bytes do
    local newline = self.input:find("\n", 1, true)
    if not newline then
      return
    end
    local line = self.input:sub(1, newline - 1)
    self.input = self.input:sub(newline + 1)
    local parsed, message = pcall(vim.json.decode, line, { luanil = { object = true } })
    if not parsed or type(message) ~= "table" then
      return self:close("the socket does not speak JSON-RPC")
    end
    self:dispatch(message)
  end
  if not self.closed then
    self.on_bytes(self.input)
    self.input = ""
  end
end

function Link:dispatch(message)
  local done = self.calls[message.id]
  if done then
    self.calls[message.id] = nil
    done(message.error, message.result)
  elseif message.error then
    self:close(message.error.message)
  elseif self.on_notification then
    self.on_notification(message.method, message.params)
  end
end

function Link:write(data)
  if self.unsent then
    table.insert(self.unsent, data)
  elseif not self.closed then
    self.pipe:write(data)
  end
end

-- done(problem, result) is called exactly once.
function Link:call(method, params, done)
  self.last_id = self.last_id + 1
  self.calls[self.last_id] = done
  self:write(vim.json.encode({ jsonrpc = "2.0", id = self.last_id, method = method, params = params }) .. "\n")
end

function Link:close(why)
  if self.closed then
    return
  end
  self.closed = true
  self.pipe:close()
  for _, done in pairs(self.calls) do
    done({ message = why or "sbxd closed the connection" })
  end
  if self.on_close then
    self.on_close()
  end
end

return Link
