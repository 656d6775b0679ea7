// Tells the server the browser's time zone, and asks for the page again if it was made for another.
"use strict";

{
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const cookie = `stepwell_zone=${encodeURIComponent(zone)}`;
  const isSet = () => document.cookie.split("; ").includes(cookie);
  if (zone && !isSet()) {
    document.cookie = `${cookie}; path=${document.body.dataset.home}; max-age=31536000; samesite=lax`;
    if (isSet() && zone !== document.body.dataset.zone) location.reload();
  }
}
