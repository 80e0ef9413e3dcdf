// The headline.

/** @param {string} state @param {string} headline @param {string} detail */
function showVerdict(state, headline, detail) {
  patch(byId("verdict"), [element("h1", {}, mark(state), headline), element("p", {}, detail)]);
  document.title = `${headline} · abide`;
  const colour = getComputedStyle(/** @type {Element} */ (document.querySelector("h1 .mark"))).getPropertyValue(
    "--tone",
  );
  const icon = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 8 8"><circle cx="4" cy="4" r="3" fill="${colour}"/></svg>`;
  const href = `data:image/svg+xml,${encodeURIComponent(icon)}`;
  if (byId("icon").getAttribute("href") !== href) byId("icon").setAttribute("href", href);
}

/** An upstream with `intercept` is itself always ready, so its hosts speak for it. @param {Activity} activity */
function hostsDown({ hosts }) {
  const down = hosts.filter(({ state }) => state === "waiting" || state === "blocked");
  if (down.length === 0) return null;
  const [{ host, reason }] = down;
  const some = `${listed(down.map(({ host }) => host))} ${down.length > 1 ? "are" : "is"} down`;
  const isAll = down.length === hosts.length;
  return {
    state: isAll ? "blocked" : "waiting",
    words: isAll && down.length > 1 ? "Every intercepted host is down" : some,
    reason: down.length === 1 ? reason : `${host}: ${reason}`,
  };
}

/** What is worth a mention under any headline. @param {Status} status @param {Activity} activity */
function remarks({ upstreams, errors }, activity) {
  const ready = upstreams.filter(({ state, name }) => state === "ready" && !activity.intercepting.includes(name));
  const endpoints = ready.flatMap(({ endpoints }) => endpoints);
  const down = endpoints.filter(({ state }) => state !== "ready").length;
  const aside = endpoints.filter(({ state, set_aside }) => state === "ready" && set_aside).length;
  const paced = upstreams.filter(({ paced_rate }) => paced_rate);
  const unmatched = errors.filter(isUnmatched).length;
  const failures = activity.recent_failures;
  return [
    down > 0 && `${count(down, "endpoint is", "endpoints are")} not ready`,
    aside > 0 && `${count(aside, "endpoint is", "endpoints are")} set aside`,
    paced.length > 0 && `Requests to ${named(paced)} are paced`,
    failures > 0 && `${count(failures, "request")} gave up or failed in the last 10 minutes`,
    unmatched > 0 && `${count(unmatched, "kind")} of error matched no rule`,
  ].filter(Boolean);
}

/**
 * The one thing most worth knowing: what needs a person comes before what will pass by itself.
 *
 * @param {Status} status
 * @param {Activity} activity
 * @returns {[state: string, headline: string, detail: string]}
 */
function verdict(status, activity) {
  const { upstreams, shutting_down } = status;
  const { reload_error, needs_restart, saved_writes } = activity;
  const { undelivered = 0, damaged = 0 } = saved_writes.counts;
  const busy = upstreams.filter(({ waiting }) => waiting > 0);
  const waiting = sum(busy.map(({ waiting }) => waiting));
  const hosts = hostsDown(activity);
  /** @param {State} state @param {string} words */
  const gates = (state, words) => {
    const those = upstreams.filter((upstream) => upstream.state === state);
    return those.length > 0 && `${named(those)} ${those.length > 1 ? "are" : "is"} ${words}`;
  };
  /** @param {State} state */
  const why = (state) => {
    const those = upstreams.filter((upstream) => upstream.state === state);
    return those.length === 1 ? those[0].reason : "";
  };
  /** @type {[state: string, words: string | false | null, reason?: ?string][]} */
  const ranked = [
    ["unknown", shutting_down && "abide is shutting down"],
    ["blocked", reload_error && "The reload failed, and the old configuration is in use", reload_error],
    ["blocked", gates("blocked", "blocked"), why("blocked")],
    ["blocked", hosts?.state === "blocked" && hosts.words, hosts?.reason],
    ["waiting", waiting > 0 && `${count(waiting, "request is", "requests are")} waiting for ${named(busy)}`],
    ["undelivered", undelivered > 0 && `${count(undelivered, "saved write was", "saved writes were")} not delivered`],
    ["damaged", damaged > 0 && `${count(damaged, "saved write is", "saved writes are")} damaged`],
    ["paused", gates("paused", "paused"), why("paused")],
    ["waiting", gates("waiting", "not ready"), why("waiting")],
    ["waiting", hosts?.state === "waiting" && hosts.words, hosts?.reason],
    ["waiting", needs_restart.length > 0 && "A change needs a restart", needs_restart.join(", ")],
  ];
  const [first, ...rest] = ranked.filter(([, words]) => words);
  const others = rest.map(([, words, reason]) => (reason ? `${words}: ${reason}` : words));
  const noted = remarks(status, activity);
  if (first) return [first[0], String(first[1]), dotted(first[2], ...others, ...noted)];
  const all = upstreams.length > 2 ? `All ${upstreams.length} upstreams are ready` : gates("ready", "ready");
  return ["ready", all || "Ready", dotted("Nothing is waiting", ...noted)];
}
