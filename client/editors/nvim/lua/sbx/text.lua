-- Any string from sbxd may hold a guest's words.
local M = {}

-- As in proto/text.c: controls, direction marks and invisible characters. Also the backslash.
local DECEIVING = {
  { 0x00, 0x1f }, { 0x5c, 0x5c }, { 0x7f, 0x9f }, { 0xad, 0xad }, { 0x34f, 0x34f }, { 0x61c, 0x61c },
  { 0x115f, 0x1160 }, { 0x180e, 0x180e }, { 0x200b, 0x200f }, { 0x2028, 0x202e }, { 0x2060, 0x206f },
  { 0x3164, 0x3164 }, { 0xfeff, 0xfeff }, { 0xffa0, 0xffa0 }, { 0xfff9, 0xfffb }, { 0xe0000, 0xe0fff },
}
local NAMED = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t", ["\\"] = "\\\\" }

local function escape_character(character)
  local code = #character == 1 and character:byte() or vim.fn.char2nr(character)
  for _, range in ipairs(DECEIVING) do
    if code >= range[1] and code <= range[2] then
      return NAMED[character] or (code < 0x80 and "\\x%02x" or code < 0x10000 and "\\u%04x" or "\\U%08x"):format(code)
    end
  end
end

function M.escape(text)
  return (text:gsub("[%z\1-\127\194-\244][\128-\191]*", escape_character))
end

function M.say(text, level)
  vim.notify("sbx: " .. M.escape(text), level or vim.log.levels.INFO)
end

function M.say_error(problem)
  local hint = (problem.data or problem).hint
  M.say(tostring(problem.message) .. (type(hint) == "string" and ". " .. hint or ""), vim.log.levels.WARN)
end

-- Gives a function for successive pieces of a terminal's output, which drops every control string (OSC, DCS, APC, PM,
-- SOS). Through those a guest could write the clipboard, or reach the user's TermRequest handlers.
function M.new_filter()
  local held, in_string = "", false
  return function(data)
    local pieces = vim.split(held .. data, "\27", { plain = true })
    held = #pieces > 1 and pieces[#pieces]:find("^[ -/]?$") and "\27" .. table.remove(pieces) or ""
    for i, piece in ipairs(pieces) do
      if i > 1 then
        in_string = piece:find("^[%]P_^X]") ~= nil
      end
      if in_string then
        local rest = piece:match("[\7\24\26](.*)")
        pieces[i], in_string = rest or "", not rest
      elseif i > 1 and (piece:find("^[0-~]") or piece:find("^[ -/][0-9AB]")) then
        pieces[i] = "\27" .. piece -- any other loses its ESC, since what follows could still make it a string
      end
    end
    return table.concat(pieces)
  end
end

return M
