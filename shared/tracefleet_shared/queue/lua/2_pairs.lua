-- Jobs on two hosts. A free host offers itself for a lane, and a second one claims the job for both
-- in one step. The row's `run` and `host` are the workload's; `load_run` and `load_host` are the
-- load's. Released scripts act on these rows too and leave the load's fields alone, so each claim
-- sets them anew.

local function withdraw(host)
  if call('SREM', 'tf:offers', host) == 1 then call('HDEL', host_key(host), 'offer', 'offer_token') end
end

local function is_free(host)
  return available(host) and not silent(host) and host_get(host, 'obstacle') == ''
end

-- The lane that the host waits for, if it could start a job from there now.
local function offer_of(host)
  local lane = host_get(host, 'offer')
  local stands = lane ~= '' and is_free(host) and host_get(host, 'run') == ''
  return stands and call('ZSCORE', lane_index(lane), lane) and lane or nil
end

-- `token` will end the id of this host's run. An empty lane withdraws the offer. Gives the host's
-- open run, since another host may have taken an earlier offer up.
function op.offer(host, identity, lane, token)
  if host_get(host, 'identity') ~= identity then return '' end
  withdraw(host)
  local open = host_get(host, 'run')
  if open == '' and lane ~= '' then
    call('SADD', 'tf:offers', host)
    call('HSET', host_key(host), 'offer', lane, 'offer_token', token, 'obstacle', '', 'seen', whole(now))
  end
  return open
end

-- Each lane that a host waits for, with the number of its next job.
local function offered_lanes()
  local lanes = {}
  for _, host in ipairs(call('SMEMBERS', 'tf:offers')) do
    local lane = offer_of(host)
    if lane then
      lanes[#lanes + 1] = lane
      lanes[#lanes + 1] = call('ZSCORE', lane_index(lane), lane)
    else
      withdraw(host)
    end
  end
  return lanes
end

-- A released script takes a lane from the workload's host only, and leaves it with the load's.
local function own_lanes(host)
  for _, lane in ipairs(call('ZRANGE', host_key(host, 'lanes'), 0, -1)) do
    if parse(lane).load == host then publish(lane) end
  end
  return call('ZRANGE', host_key(host, 'lanes'), 0, -1, 'WITHSCORES')
end

-- The other host of the attempt that `run` belongs to.
local function partner_of(row, run) return run == row.load_run and row.host or row.load_host end

-- Keep the steps that this side has reached, and give those of the other. They only ever grow,
-- so a beat that arrives late takes none back.
local function exchange(job, run, said)
  local row, mine, theirs = job.row, 'said', 'load_said'
  if run == row.load_run then mine, theirs = theirs, mine end
  if #said > #(row[mine] or '') then
    row[mine] = said
    save(job)
    signal(partner_of(row, run), 'poke')
  end
  return row[theirs] or ''
end

-- A side's silence counts only while the other was heard without a break: Redis may have been away.
local function has_lost_partner(row, host, run)
  local partner = partner_of(row, run)
  local watched = now - number_or_0(host_get(host, 'back'))
  return silent(partner) and watched > number_or_0(host_get(partner, 'ttl'))
end
