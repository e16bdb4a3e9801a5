// Uses a report as a reader would, and prints what happened as JSON.
// node measure.js chrome|firefox EXECUTABLE PAGE FOLDER: downloads, pictures and print.pdf go to FOLDER.
const fs = require("fs");
const { pathToFileURL } = require("url");
const axe = require("axe-core");
const puppeteer = require("puppeteer-core");

const [name, executablePath, file, folder] = process.argv.slice(2);
const SCREENS = { desktop: { width: 1280, height: 800 }, phone: { width: 375, height: 700 } };

async function tabTo(page, selector) {
  for (let presses = 0; presses < 60; presses++) {
    await page.keyboard.press("Tab");
    if (await page.evaluate((wanted) => document.activeElement.matches(wanted), selector)) return;
  }
  throw new Error(`the Tab key does not reach ${selector}`);
}

async function follow(page, kind) {
  await tabTo(page, `a[href^="#${kind}-"]`);
  await page.keyboard.press("Enter");
  await page.waitForSelector(`[id^="${kind}-"]:target`);
  return page.evaluate(() => {
    const target = document.querySelector(":target");
    const { top } = target.getBoundingClientRect();
    return target.contains(document.elementFromPoint(innerWidth / 2, top + 22)) && top >= 0 && top < innerHeight;
  });
}

async function download(page, extension) {
  await tabTo(page, `a[download$=".${extension}"]`);
  await page.keyboard.press("Enter");
  const saved = `${folder}/${await page.evaluate(() => document.activeElement.download)}`;
  for (let waits = 0; waits < 300 && !(fs.existsSync(saved) && fs.statSync(saved).size); waits++) {
    await new Promise((done) => setTimeout(done, 100));
  }
}

async function measure(browser) {
  const found = { trail: {}, overflow: {}, violations: {} };
  const page = await browser.newPage();
  const open = async (screen) => {
    await page.setViewport(SCREENS[screen]);
    await page.goto("about:blank");
    await page.goto(pathToFileURL(file).href);
  };
  page.setDefaultTimeout(0);
  await open("desktop");
  found.scripts = await page.evaluate(() => document.scripts.length);
  found.firstFigureEnds = await page.$eval("figure", (figure) => figure.getBoundingClientRect().bottom);
  await download(page, "svg");
  await download(page, "csv");
  await page.pdf({ path: `${folder}/print.pdf`, format: "A4", timeout: 0 });
  for (const screen in SCREENS) {
    await open(screen);
    await page.screenshot({ path: `${folder}/${screen}.png` });
    found.trail[screen] = [];
    for (const kind of ["test", "replicates", "run", "shard"]) {
      found.trail[screen].push(await follow(page, kind));
      await page.screenshot({ path: `${folder}/${screen}-${kind}.png` });
    }
    await page.$$eval("details", (parts) => parts.forEach((part) => (part.open = true)));
    found.overflow[screen] = await page.$eval("html", (root) => root.scrollWidth - root.clientWidth);
    await page.evaluate(axe.source);
    const { violations } = await page.evaluate(() => window.axe.run({ resultTypes: ["violations"] }));
    found.violations[screen] = violations.map((fault) => `${fault.id}: ${fault.nodes[0].html.slice(0, 120)}`);
  }
  found.drawn = await page.$$eval("img", (all) => all.filter((one) => one.naturalWidth && one.width > 280).length);
  return found;
}

(async () => {
  const browser = await puppeteer.launch({
    browser: name,
    executablePath,
    timeout: 0,
    protocolTimeout: 900000,
    args: name === "chrome" ? ["--disable-gpu", ...(process.getuid?.() === 0 ? ["--no-sandbox"] : [])] : [],
    ...(name === "chrome"
      ? { downloadBehavior: { policy: "allow", downloadPath: folder } }
      : { extraPrefsFirefox: { "browser.download.folderList": 2, "browser.download.dir": folder,
          "browser.download.alwaysOpenPanel": false, "browser.download.viewableInternally.enabledTypes": "" } }),
  });
  try {
    console.log(JSON.stringify(await measure(browser)));
  } finally {
    await browser.close();
  }
})();
