-- Asks for a new resource each time.
local count = 0

function request()
  count = count + 1
  return wrk.format("GET", wrk.path .. "/" .. count)
end
