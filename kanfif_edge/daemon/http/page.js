// Refreshes in place. A plain reload would leave the tab on the browser's error page once the daemon is away.
let shownAt = new Date();

async function refresh() {
  let seconds = 30;
  try {
    const response = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(20000) });
    if (!response.ok) throw new Error(`It answers ${response.status}; reload the page to see why.`);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const fold of document.querySelectorAll("details")) {
      page.getElementById(fold.id)?.toggleAttribute("open", fold.open);
    }
    document.querySelector("main").replaceWith(page.querySelector("main"));
    document.body.className = "";
    shownAt = new Date();
  } catch (error) {
    const time = shownAt.toISOString().slice(0, 19).replace("T", " ");
    document.querySelector("h1").textContent = "kanfif-edge is not answering";
    document.getElementById("away").textContent =
      `What follows is from ${time} UTC. ${error.name === "Error" ? error.message : "This page keeps trying."}`;
    document.body.className = "away";
    seconds = 5;
  }
  setTimeout(refresh, 1000 * seconds);
}

setTimeout(refresh, 30000);
