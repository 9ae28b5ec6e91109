-- Sandboxes and their requests. A list is drawn only when the user asks, so that nothing which a guest does can move
-- another request under the cursor.
local Link = require("sbx.link")
local text = require("sbx.text")

local RECONNECT_MS = 1000
local FLAGS = { ["--ro"] = "read_only", ["--keep"] = "keep", ["--always"] = "always", ["--lan"] = "lan",
                ["--force"] = "force" }

local M = { terminal = require("sbx.terminal") }

local function call(method, params, done)
  local link = Link.open()
  link:call(method, params, function(problem, result)
    link:close()
    if problem then
      return text.say_error(problem)
    end
    done(result)
  end)
end

-- The window opens at once, so that a late reply cannot take the keys that were meant for another. `describe` gives
-- the lines of an item, and each of `keys` is called with the item under the cursor.
local function show_list(method, heading, describe, keys)
  vim.cmd("new")
  vim.cmd("setlocal buftype=nofile bufhidden=wipe noswapfile nomodeline nomodifiable wrap breakindent filetype=sbx")
  local buffer, lines, item_at = vim.api.nvim_get_current_buf(), { heading .. "   q close" }, {}
  vim.keymap.set("n", "q", "<Cmd>bwipeout<CR>", { buffer = buffer, nowait = true })
  for key, action in pairs(keys) do
    vim.keymap.set("n", key, function()
      local item = item_at[vim.fn.line(".")]
      if item then
        action(item)
      end
    end, { buffer = buffer, nowait = true })
  end

  call(method, nil, function(items)
    for _, item in ipairs(items) do
      for _, line in ipairs(describe(item)) do
        table.insert(lines, text.escape(line))
        item_at[#lines] = item
      end
    end
    lines[2] = lines[2] or "There is none."
    if vim.api.nvim_buf_is_valid(buffer) then
      vim.bo[buffer].modifiable = true
      vim.api.nvim_buf_set_lines(buffer, 0, -1, false, lines)
      vim.bo[buffer].modifiable = false
    end
  end)
end

function M.list()
  show_list("sandbox.list", "Enter terminal", function(sandbox)
    return { ("%-24s %-9s %s"):format(sandbox.name, sandbox.state, sandbox.workspace or "") }
  end, { ["<CR>"] = function(sandbox) M.terminal(sandbox.name) end })
end

local function describe_request(request)
  local kind = request.kind
  if kind == "folder" then
    local noun = not request.file and "folder" or request.hidden and "hidden file" or "file"
    kind = (request.writable and "read-write " or "read-only ") .. noun
  elseif kind == "file" then
    kind = "change of the protected file"
  elseif kind == "monitor" then
    kind = request.alert and "end of the monitor's alert" or "release of what the monitor holds:"
  elseif kind == "network" then
    kind = request.held and "connection to" or "network rule"
  end
  local lines = { ("%s  %s asks for the %s %s"):format(request.id, request.sandbox, kind, request.target) }
  local function add(format, value)
    if value and value ~= "" then
      table.insert(lines, "    " .. format:format(value))
    end
  end
  add("It cannot be approved: %s", request.problem)
  add("It may hold your keys, so it needs :SbxApprove %s --force", request.needs_force and request.id)
  add("It has the private address %s", request.address)
  add("That is your own network or machine, so it needs :SbxApprove %s --lan", request.needs_lan and request.id)
  add("%s", request.summary)
  for _, link in ipairs(request.chain or {}) do
    add("| %s", link.text)
  end
  add("The agent's arguments: %s", request.arguments)
  for line in (request.change or ""):gmatch("[^\n]+") do
    add("| %s", line)
  end
  add('The agent says: "%s"', request.reason)
  return lines
end

function M.requests()
  show_list("request.list", "A allow   R read-only   D deny", describe_request, {
    A = function(request) M.approve(request.id) end,
    R = function(request)
      if request.kind ~= "folder" then
        return text.say_error({ message = "only a folder can be read-only" })
      end
      M.approve(request.id, "--ro")
    end,
    D = function(request) M.deny(request.id) end,
  })
end

function M.approve(id, ...)
  local params = { id = id, decision = "allow" }
  for _, flag in ipairs({ ... }) do
    if not FLAGS[flag] then
      return text.say_error({ message = "unknown option " .. flag, hint = "See `sbxctl help approve`." })
    end
    params[FLAGS[flag]] = true
  end
  call("request.answer", params, function() text.say("Approved request " .. id) end)
end

function M.deny(id)
  call("request.answer", { id = id, decision = "deny" }, function() text.say("Denied request " .. id) end)
end

-- A message only, without the guest's words: it opens no window and takes no key.
local function follow_requests()
  local link, announced = Link.open(), {}
  local function announce(request)
    if not announced[request.id] then
      text.say(("%s has a %s request. See :SbxRequests"):format(request.sandbox, request.kind))
    end
    announced[request.id] = true
  end
  link.on_notification = function(_, event)
    if event.request then
      announce(event.request)
    elseif event.id then
      announced[event.id] = nil
    end
  end
  link.on_close = function() vim.defer_fn(follow_requests, RECONNECT_MS) end
  link:call("events.subscribe", { types = { "request.opened", "request.closed" } }, function() end)
  link:call("request.list", nil, function(_, requests) vim.tbl_map(announce, requests or {}) end)
end

local watching = false

function M.watch()
  if not watching then
    watching = true
    follow_requests()
  end
end

return M
