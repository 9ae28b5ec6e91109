-- A session in a terminal buffer, over the protocol's frames.
local Link = require("sbx.link")
local text = require("sbx.text")

local INPUT, RESIZE, OUTPUT, ERROR_OUTPUT, EXIT, FAILURE = 1, 3, 16, 17, 18, 19
local HEADER_BYTES, FRAME_BYTES = 5, 65536

local function uint16(number)
  return string.char(math.floor(number / 256), number % 256)
end

local function send(link, kind, payload)
  link:write(string.char(kind) .. uint16(math.floor(#payload / 65536)) .. uint16(#payload % 65536) .. payload)
end

local function size_of(window)
  return vim.api.nvim_win_get_height(window), vim.api.nvim_win_get_width(window) - vim.fn.getwininfo(window)[1].textoff
end

-- Gives a function for successive pieces of the stream.
local function frame_reader(link, take_frame)
  local input = ""
  return function(data)
    input = input .. data
    while #input >= HEADER_BYTES and not link.closed do
      local kind, a, b, c, d = input:byte(1, HEADER_BYTES)
      local size = ((a * 256 + b) * 256 + c) * 256 + d
      if size > FRAME_BYTES then
        return link:close()
      elseif #input < HEADER_BYTES + size then
        return
      end
      take_frame(kind, input:sub(HEADER_BYTES + 1, HEADER_BYTES + size))
      input = input:sub(HEADER_BYTES + size + 1)
    end
  end
end

local function last_words(kind, payload)
  local parsed, value = pcall(vim.json.decode, payload)
  value = parsed and type(value) == "table" and value or {}
  return kind == EXIT and "exited with " .. tostring(value.status) or "failed: " .. tostring(value.message)
end

local function follow_size(link, buffer)
  local sent
  local function resize()
    local window = vim.fn.win_findbuf(buffer)[1]
    if window and not link.closed then
      local rows, cols = size_of(window)
      local size = uint16(rows) .. uint16(math.max(cols, 1))
      if size ~= sent then
        send(link, RESIZE, size)
      end
      sent = size
    end
    return link.closed -- true removes the autocommand
  end
  resize()
  vim.api.nvim_create_autocmd({ "VimResized", "WinScrolled", "BufWinEnter", "TermEnter" }, { callback = resize })
end

local function relay(link, buffer)
  local filter, ending = text.new_filter(), "the link was lost"
  local channel = vim.api.nvim_open_term(buffer, {
    on_input = function(_, _, _, data)
      for start = 1, #data, FRAME_BYTES do
        send(link, INPUT, data:sub(start, start + FRAME_BYTES - 1))
      end
    end,
  })
  local function show(data)
    pcall(vim.api.nvim_chan_send, channel, data) -- the buffer may be gone
  end

  link.on_bytes = frame_reader(link, function(kind, payload)
    if kind == OUTPUT or kind == ERROR_OUTPUT then
      show(filter(payload))
    elseif kind == EXIT or kind == FAILURE then
      ending = last_words(kind, payload)
      link:close()
    end
  end)
  link.on_close = function()
    show("\24\27[m\r\n[" .. text.escape(ending) .. "]")
  end
  follow_size(link, buffer)
end

local function open_window()
  vim.cmd("new")
  vim.cmd("setlocal nonumber norelativenumber nomodeline noswapfile signcolumn=no")
  return vim.api.nvim_get_current_buf(), size_of(vim.api.nvim_get_current_win())
end

-- Attaches to `session`, or to a new login shell. Deleting the buffer detaches, and the session goes on.
return function(sandbox, session)
  local link = Link.open()
  local buffer, rows, cols = open_window()
  vim.api.nvim_create_autocmd("BufUnload", { buffer = buffer, callback = function() link:close("detached") end })
  link.on_notification = function(_, progress) text.say(progress.message) end

  local function call(method, params, done)
    params = vim.tbl_extend("error", params, { sandbox = sandbox, rows = rows, cols = cols, progress = true })
    link:call(method, params, function(problem, result)
      if not problem then
        return done(result)
      end
      text.say_error(problem)
      link:close()
      vim.schedule(function() pcall(vim.api.nvim_buf_delete, buffer, {}) end)
    end)
  end
  local function attach(id)
    call("session.attach", { session = id }, function()
      relay(link, buffer)
      pcall(vim.api.nvim_buf_set_name, buffer, ("sbx://%s/%s"):format(sandbox, id)) -- taken, if it is open twice
    end)
  end

  if session then
    return attach(session)
  end
  call("session.start", { tty = true, env = { TERM = "xterm-256color" } }, function(started) attach(started.id) end)
end
