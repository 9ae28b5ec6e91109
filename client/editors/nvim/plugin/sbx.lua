-- Only commands: nothing is loaded, and sbxd is not called, until one is used.
local function command(name, nargs, description, handler)
  vim.api.nvim_create_user_command(name, function(given)
    require("sbx")[handler](unpack(vim.split(given.args, "%s+", { trimempty = true })))
  end, { nargs = nargs, desc = description })
end

command("SbxList", 0, "List your sandboxes", "list")
command("SbxTerminal", "+", "Open a terminal in a sandbox: NAME [SESSION]", "terminal")
command("SbxRequests", 0, "List the requests that wait, to answer them", "requests")
command("SbxApprove", "+", "Grant a request: ID [--ro] [--keep] [--always] [--lan] [--force]", "approve")
command("SbxDeny", 1, "Refuse a request: ID", "deny")
command("SbxWatch", 0, "Announce each new request", "watch")
