"""The Lua scripts that make each call to the Redis store atomic.

A value is a string key. Each space also has a sorted set of its keys by expiry, so that listing a space
does not walk the whole database. Values that hold conversation text are in one more such set, with their
sizes in a hash, so that their sum can be bounded. A log is a sorted set of `position:expiry:value`.
"""

# The scripts on values take KEYS: index, values. ARGV: now and the lifetime or 0, in ms; the bound or 0; ...
_VALUES = """
local index, now, life, bound = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local texts, sizes = 'loopbreak:texts', 'loopbreak:text-sizes'

local function expire_with_last(set, ...)
    local last = redis.call('ZRANGE', set, -1, -1, 'WITHSCORES')[2]
    local left = last and last ~= 'inf' and math.max(last - now, life, redis.call('PTTL', set), 1)
    for _, name in ipairs({set, ...}) do
        if left then redis.call('PEXPIRE', name, string.format('%d', left))
        elseif last then redis.call('PERSIST', name)
        else redis.call('DEL', name) end
    end
end

local function resize(name, size)
    local before = redis.call('HGET', sizes, name) or 0
    if size > 0 then redis.call('HSET', sizes, name, size) else redis.call('HDEL', sizes, name) end
    redis.call('HINCRBY', sizes, '', size - before)
end

local function remove(name)
    local space, key = string.match(name, '^loopbreak:value:([^:]*):(.*)$')
    redis.call('DEL', name)
    redis.call('ZREM', 'loopbreak:index:' .. space, key)
    if redis.call('ZREM', texts, name) == 1 then resize(name, 0) end
end

local function list(name, key)
    local expiry = life == 0 and '+inf' or now + life
    redis.call('ZADD', index, expiry, key)
    if bound > 0 then
        redis.call('ZADD', texts, expiry, name)
        -- The name is held four times, and Redis has some overhead for each.
        resize(name, redis.call('STRLEN', name) + 4 * (#name + 64))
    end
end

local function write(name, key, value)
    if life == 0 then redis.call('SET', name, value) else redis.call('SET', name, value, 'PX', ARGV[2]) end
    list(name, key)
end

local function tidy()
    redis.call('ZREMRANGEBYSCORE', index, '-inf', now - 60000)
    expire_with_last(index)
    if bound == 0 then return end
    for _ = 1, 2000 do
        local oldest = redis.call('ZRANGE', texts, 0, 0)[1]
        local is_over = tonumber(redis.call('HGET', sizes, '') or 0) > bound
        if not oldest or not (is_over or redis.call('EXISTS', oldest) == 0) then break end
        remove(oldest)
    end
    expire_with_last(texts, sizes)
end
"""
# ... each key and its value.
PUT = _VALUES + "for i = 2, #KEYS do write(KEYS[i], ARGV[2 * i], ARGV[2 * i + 1]) end tidy()"
# ... the key and its value.
CLAIM = f"""{_VALUES}
local held = redis.call('GET', KEYS[2])
if held then return held end
write(KEYS[2], ARGV[4], ARGV[5])
tidy()
return ARGV[5]
"""
# ... the key and the amounts.
ACCUMULATE = f"""{_VALUES}
local totals = cjson.decode(redis.call('GET', KEYS[2]) or '{{}}')
for name, amount in pairs(cjson.decode(ARGV[5])) do totals[name] = (totals[name] or 0) + amount end
local value = cjson.encode(totals)
write(KEYS[2], ARGV[4], value)
tidy()
return value
"""
# ... the time left below which a value is renewed, and each key.
TOUCH = f"""{_VALUES}
local renewed = false
for i = 2, #KEYS do
    local left = redis.call('PTTL', KEYS[i])
    if left >= 0 and left < tonumber(ARGV[4]) then
        redis.call('PEXPIRE', KEYS[i], ARGV[2])
        list(KEYS[i], ARGV[i + 3])
        renewed = true
    end
end
if renewed then tidy() end
"""
DELETE = _VALUES + "for i = 2, #KEYS do remove(KEYS[i]) end"
# KEYS: any number of indexes.
EXPIRE_INDEXES = _VALUES + "for _, name in ipairs(KEYS) do expire_with_last(name) end"

# KEYS: counters. ARGV: name, amount, name, amount, ...
ADD = "for i = 1, #ARGV, 2 do redis.call('HINCRBYFLOAT', KEYS[1], ARGV[i], ARGV[i + 1]) end"
# KEYS: log. ARGV: now.
_DROP_OLD = """
while true do
    local first = redis.call('ZRANGE', KEYS[1], 0, 0)[1]
    if not first or tonumber(string.match(first, '^%d+:(%d+):')) > tonumber(ARGV[1]) then break end
    redis.call('ZREMRANGEBYRANK', KEYS[1], 0, 0)
end
"""
# KEYS: log, head. ARGV: now, expiry, lifetime, limit, value.
APPEND = f"""
local position = redis.call('INCR', KEYS[2])
redis.call('ZADD', KEYS[1], position, position .. ':' .. ARGV[2] .. ':' .. ARGV[5])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', position - ARGV[4])
if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[3]) then redis.call('PEXPIRE', KEYS[1], ARGV[3]) end
{_DROP_OLD}
return position
"""
# KEYS: log. ARGV: now, command, from, to, limit.
READ = _DROP_OLD + "return redis.call(ARGV[2], KEYS[1], ARGV[3], ARGV[4], 'LIMIT', 0, ARGV[5])"
