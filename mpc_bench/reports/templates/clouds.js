// The clouds of a completion, which turn together.

const unpacked = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0)).buffer;

// Each cloud has a canvas, a colour, and its points' x, y and z in turn. The row has a button that resets them.
function turnTogether(row, clouds) {
  const reset = row.querySelector("button");
  let yaw = 0, pitch = 0;

  function radiusOf({ xyz }) {
    let most = 0;
    for (let at = 0; at < xyz.length; at += 3) most = Math.max(most, Math.hypot(xyz[at], xyz[at + 1], xyz[at + 2]));
    return most;
  }

  const reach = 1.04 * Math.max(...clouds.map(radiusOf)) || 1; // so that no outlier leaves its picture

  function draw({ canvas, colour, xyz }) {
    const pen = canvas.getContext("2d"), half = canvas.width / 2, points = [];
    for (let at = 0; at < xyz.length; at += 3) {
      const [x, y, z] = [0, 1, 2].map(axis => xyz[at + axis] / reach);
      const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
      points.push([
        x * Math.cos(yaw) + z * Math.sin(yaw),
        y * Math.cos(pitch) - depth * Math.sin(pitch),
        y * Math.sin(pitch) + depth * Math.cos(pitch),
      ]);
    }
    pen.clearRect(0, 0, canvas.width, canvas.height);
    for (const [x, y, z] of points.sort((a, b) => a[2] - b[2])) {
      pen.fillStyle = `rgb(${colour.map(part => part * Math.min(1.35, Math.max(0.5, 0.95 + 0.6 * z)))})`;
      pen.beginPath();
      pen.arc(half * (1 + x), half * (1 - y), 3.4, 0, 2 * Math.PI);
      pen.fill();
    }
  }

  function turn(across, down) {
    yaw += across;
    pitch += down;
    reset.setAttribute("aria-disabled", !yaw && !pitch); // `disabled` would throw the keyboard's focus away
    clouds.forEach(draw);
  }

  reset.onclick = () => turn(-yaw, -pitch);

  for (const { canvas } of clouds) {
    let last;
    canvas.onpointerdown = event => { canvas.setPointerCapture(event.pointerId); last = event; };
    canvas.onpointermove = event => {
      if (!canvas.hasPointerCapture(event.pointerId)) return;
      turn((event.clientX - last.clientX) / 80, (event.clientY - last.clientY) / 80);
      last = event;
    };
    canvas.onkeydown = event => {
      const step = { ArrowLeft: [-0.2, 0], ArrowRight: [0.2, 0], ArrowUp: [0, -0.2], ArrowDown: [0, 0.2] }[event.key];
      if (step) { event.preventDefault(); turn(...step); }
    };
  }
  turn(0, 0);
}
