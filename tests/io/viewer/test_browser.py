"""The page in headless Chromium. The `view` fixture also checks for errors and requests."""

import io
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from mp3d_jax import measure
from mp3d_jax.scene import Body, Camera, Floor
from mp3d_jax.weights.body import read_body_model
from tests.io.exports import scenes

expect = pytest.importorskip("playwright.sync_api").expect

RED, GREEN, BLUE, GREY = (220, 30, 30), (30, 220, 30), (30, 30, 220), (128, 128, 128)
ORANGE = (255, 138, 40)
"""Person 0."""
DRAWN = "viewer.space.renderer.info.render.frame"
JOINTS_3D = "viewer.space.marks[0].points.map((point) => [...point])"
POSE = "[...viewer.space.viewpoint.camera.position, ...viewer.space.viewpoint.camera.quaternion]"


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()
    settle(page)


def middle_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def pixels_of(page, selector):
    settle(page)
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB"))


def photo_colour(page):
    read = """() => {
      const photo = document.getElementById("photo");
      return [...photo.getContext("2d").getImageData(photo.width / 4, photo.height / 2, 1, 1).data];
    }"""
    return pytest.approx(page.evaluate(read)[:3], abs=12)


def size_of(page, selector):
    return np.array(page.locator(selector).evaluate("(e) => [e.clientWidth, e.clientHeight]"))


def test_the_photo_has_each_joint_at_its_pixel(view, make_frame, plain):
    frame = make_frame("a.png", pixels=plain(*GREY))
    xy = np.full((22, 2), np.nan)
    xy[[10, 16, 13]] = [[20, 10], [70.5, 50], [80, 12]]  # A right wrist and ankle, a left knee.
    confidence = np.ones(22)
    confidence[16] = 0
    person = replace(frame.people[0], joints_image=xy, confidence=confidence)
    page = view([replace(frame, people=(person,))])
    page.uncheck("[name=labels]")
    shown, room = pixels_of(page, "#photo").astype(int), size_of(page, "#photo")
    zoom = (room / (96, 64)).min()
    wanted = (xy[[10, 16, 13]] + 0.5 - (48, 32)) * zoom + room / 2
    faint, pale = 0.55 * np.array(ORANGE) + 0.45 * np.array(GREY), (255, 216, 184)
    for point, colour in zip(wanted, (ORANGE, faint, pale), strict=True):
        dot = np.argwhere(np.abs(shown - colour).max(axis=2) < 6)[:, ::-1] + 0.5
        assert np.median(dot, axis=0) == pytest.approx(point, abs=1)


@pytest.mark.parametrize("k1", [0.0, -0.1])
def test_through_the_camera_joints_land_on_their_pixels(view, make_frame, k1):
    fx, fy, cx, cy = 320.0, 300.0, 210.0, 110.0
    camera = Camera(
        384, 256, fx, fy, cx, cy, "given", 0.0, distortion=(k1, 0.0, 0.0, 0.0) if k1 else ()
    )
    frame = make_frame("a.png")
    joints = frame.people[0].joints_camera + np.array([-1.8, 0.9, 0])
    rays = joints[:, :2] / joints[:, 2:]
    xy = rays * (1 + k1 * (rays**2).sum(axis=1, keepdims=True)) * (fx, fy) + (cx, cy)
    # The image has a spot at one joint's pixel, where the 3D view must then draw that joint.
    distance = np.linalg.norm(np.mgrid[:384, :256].T - xy[9], axis=-1, keepdims=True)
    image = np.where(distance < 4, GREEN, GREY).astype(np.uint8)
    person = replace(frame.people[0], joints_camera=joints, joints_image=xy)
    up = np.array([0.1, -0.9, -0.3]) / np.linalg.norm([0.1, -0.9, -0.3])
    floor = Floor(tuple(up.tolist()), 3.0)
    page = view([replace(frame, camera=camera, people=(person,), pixels=image, floor=floor)])

    heights = page.evaluate("viewer.state.frame.people[0].world.map((joint) => joint.z)")
    assert heights == pytest.approx(joints @ up + 3.0, abs=1e-4)
    page.click("[value=camera]")
    for layer in ("labels", "floor"):
        page.uncheck(f"[name={layer}]")
    covered = pixels_of(page, "#space")
    page.uncheck("[name=skeletons]")
    bare, drawn = pixels_of(page, "#space").astype(int), page.evaluate(JOINTS_3D)
    spot = np.argwhere(bare[..., 1] - bare[..., 0] > 95)[:, ::-1] + 0.5
    assert spot.mean(axis=0) == pytest.approx(drawn[9], abs=1)
    columns, rows = np.array(drawn[5:], int).T
    assert (np.abs(covered - bare)[rows, columns].max(axis=1) > 5).all()


def test_orbiting_presets_and_layers_change_the_view_and_nothing_else_draws(view, make_frame):
    page = view([make_frame("a.png")], motion="no-preference")
    views = [pixels_of(page, "#space")]
    drawn = page.evaluate(DRAWN)
    page.wait_for_timeout(300)
    assert page.evaluate(DRAWN) == drawn

    drag(page, (650, 300), (720, 320))
    views.append(pixels_of(page, "#space"))
    expect(page.locator("#views [aria-pressed=true]")).to_have_count(0)
    page.keyboard.press("ArrowLeft")
    views.append(pixels_of(page, "#space"))
    page.uncheck("[name=floor]")
    views.append(pixels_of(page, "#space"))
    for before, after in pairwise(views):
        assert (before != after)[60:-90].mean() > 0.02

    distance = "viewer.space.viewpoint.pose.distance"
    before = page.evaluate(distance)
    page.locator("#space").press("+")
    assert page.evaluate(distance) < before
    page.keyboard.press("4")
    expect(page.locator("#views [aria-pressed=true]")).to_have_text("Above")
    page.wait_for_timeout(600)
    settle(page)
    looking = "[...viewer.space.viewpoint.camera.getWorldDirection(new THREE.Vector3())]"
    assert page.evaluate(looking) == pytest.approx([0, 0, -1], abs=0.01)


def test_a_person_s_numbers_and_error_bar(view, make_frame):
    frame = make_frame("a.png", people=2)
    joints = frame.people[0].joints_camera
    joints = joints - joints.mean(axis=0) + (3, 0, 4)
    person = replace(frame.people[0], joints_camera=joints, depth_sd=0.8, height=1.634)
    level = Floor((0.0, -1.0, 0.0), 1.5)
    page = view([replace(frame, people=(frame.people[1], person), floor=level)])
    row = page.locator("#people tr").first
    assert " ".join(row.inner_text().split()) == "#0 5.0 ± 1.0 m 1.63 m source unknown 0.90"
    expect(page.locator("#focal")).to_have_text("80 ± 5 px, estimated")
    expect(page.locator("#floor")).to_have_text("1.50 m below the camera")
    ends = "intervalOf(viewer.state.frame.people[1], viewer.state.frame.eye).flatMap((p) => [...p])"
    assert page.evaluate(ends) == pytest.approx([2.4, 3.2, 1.5, 3.6, 4.8, 1.5], abs=1e-4)

    button = page.get_by_role("button", name="Person 0")
    button.press("Enter")
    expect(button).to_have_attribute("aria-pressed", "true")
    target = page.evaluate("[...viewer.space.viewpoint.pose.target]")
    assert target == pytest.approx([1.5, 4, 1.5], abs=1)  # Their neighbour stays in view.
    page.keyboard.press("Escape")
    expect(page.locator("#views [aria-pressed=true]")).to_have_text("Overview")
    page.locator("#space").click(position=dict(zip("xy", page.evaluate(JOINTS_3D)[0], strict=True)))
    expect(page.locator("#people .chosen button")).to_have_text("#1")


def test_the_slider_shows_each_frame_of_a_video(view, make_frame, plain, write_video, tmp_path):
    clip = write_video(tmp_path / "a.mp4", [plain(*colour) for colour in (RED, GREEN, BLUE)])
    page = view([make_frame(clip, i, i / 25, people=count) for i, count in enumerate((1, 0, 3))])
    assert photo_colour(page) == RED
    page.locator("#slider").fill("2")
    expect(page.locator("#slider")).to_have_attribute("aria-valuetext", re.compile("0.08 seconds"))
    assert photo_colour(page) == BLUE and page.evaluate("viewer.space.marks.length") == 3
    page.keyboard.press(",")
    expect(page.locator("#count")).to_have_text("Nobody found")
    assert photo_colour(page) == GREEN and page.evaluate("viewer.space.marks.length") == 0


def test_playing_follows_the_timestamps(view, make_frame):
    times = (5.0, 5.2, 6.2, 6.4)
    page = view([make_frame("a", i, time) for i, time in enumerate(times)], webgl=False)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    page.keyboard.press("Space")
    # The clip lasts 1.6 s, and then repeats.
    for wait_ms, time in ((120, 5.0), (200, 5.2), (780, 5.2), (220, 6.2), (200, 6.4), (200, 5.0)):
        page.clock.run_for(wait_ms)
        expect(page.locator("#clock")).to_contain_text(f"{time:.2f} /")
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(500)
    assert page.evaluate("viewer.player.position") == 0


def test_bodies_are_skinned_as_in_python(view, make_frame):
    rng, anny = np.random.default_rng(0), read_body_model()
    # The second has pose correctives, as SMPL does.
    bending = rng.normal(0, 0.002, (9 * (len(anny.bones) - 1), *anny.template_m.shape))
    frame, people = make_frame("a.png", people=2), []
    models = anny, anny.replace(pose_directions=bending.astype(np.float32))
    for person, model in zip(frame.people, models, strict=True):
        pose, shape = rng.normal(0, 0.6, (len(model.bones), 3)), rng.uniform(-3, 3, 10)
        pose[3] = 0
        people.append(replace(person, body=Body(model, pose, shape, 1.1, np.array([0.3, 0.1, 4]))))
    page = view([replace(frame, people=tuple(people))])
    for i, person in enumerate(people):
        skin = f"viewer.space.parts.figures.pools[{i}].mannequins[0].skin"
        vertices = page.evaluate(f"[...{skin}.geometry.attributes.position.array]")
        error_m = np.linalg.norm(np.reshape(vertices, (-1, 3)) - person.body.vertices, axis=1)
        assert error_m.max() < 1e-5
    dressed = pixels_of(page, "#space")
    page.uncheck("[name=bodies]")
    assert (dressed != pixels_of(page, "#space"))[60:-90].mean() > 0.01


def test_names_stay_text(view, make_frame):
    names = [
        "<!--<script>.jpg",
        "<img src=x onerror=alert(1)>.jpg",
        "\"'`&amp; $style ${policy} {{7*7}} %s.jpg",
        "שלום\u200f.jpg",
    ]
    shown = {name: name for name in names} | {
        "a</script><b>.jpg": "a</script><b>.jpg",
        "b</script><b>.jpg": "b</script><b>.jpg",
        "\udcff\u202egpj.exe": "\ufffd\ufffdgpj.exe",
    }
    page = view([make_frame(source) for source in shown], webgl=False)
    for i, name in enumerate(shown.values()):
        expect(page).to_have_title(f"{name} – mp3d")
        assert page.locator("#name").text_content() == name
        assert f"\u2068{name}\u2069" in page.locator("#shot option").nth(i).text_content()
        page.click("#next")
    expect(page.locator("img, header b")).to_have_count(0)


def test_null_numbers_missing_images_and_empty_frames(view, make_frame):
    frame = make_frame("gone.jpg", people=3)
    whole, partial, lost = frame.people
    joints = partial.joints_camera.copy()
    joints[:4] = np.nan
    nowhere = {"joints_camera": np.full((22, 3), np.nan), "joints_image": np.full((22, 2), np.nan)}
    people = (
        replace(whole, depth_sd=np.inf),
        replace(partial, joints_camera=joints, depth_sd=np.nan),
        replace(lost, score=np.nan, **nowhere),
    )
    unknown = replace(frame.camera, fx=np.nan, focal_sd=np.nan)
    others = make_frame("gone.mp4", 0, 0.0, people=0), replace(frame, camera=unknown)
    page = view([replace(frame, people=people), *others])
    expect(page.locator("#no-image")).to_be_visible()
    expect(page.locator(".distance")).to_have_text(["4.0 m", "4.0 m", "–"])
    for count in ("3 people", "Nobody found", "3 people"):
        expect(page.locator("#count")).to_have_text(count)
        for key in "2341":
            page.keyboard.press(key)
            assert page.evaluate("isKnown(viewer.space.viewpoint.camera.position)")
        assert not re.search("NaN|null|undefined", page.locator("body").inner_text())
        page.keyboard.press("]")


def test_a_scene_without_frames_says_so(view):
    expect(view([]).get_by_role("status")).to_have_text("This scene has no frames.")


def test_without_webgl_the_photos_still_work_on_a_phone(view, make_frame, plain):
    frames = [
        make_frame("long name " * 20, people=n, pixels=plain(*c)) for n, c in ((1, RED), (0, BLUE))
    ]
    page = view(frames, webgl=False, size=(360, 640))
    expect(page.get_by_text("needs WebGL 2")).to_be_visible()
    assert photo_colour(page) == RED
    page.select_option("#shot", index=1)
    expect(page.locator("#count")).to_have_text("Nobody found")
    assert photo_colour(page) == BLUE
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.click("#menu")
    for role in ("button", "checkbox", "combobox", "img"):
        named = page.get_by_role(role, name=re.compile(r"\w"))
        assert named.count() == page.get_by_role(role).count() > 0


def test_a_tag_picks_its_own_person_who_then_stands_out(view, plain):
    # The far one's body lies under the near one's tag.
    near, far = scenes.STANDING_M - [0, 0, 4], scenes.STANDING_M + np.array([0, 1.4, -6])
    page = view([scenes.frame_of({0: near, 1: far}, pitch_deg=0.0, pixels=plain(*GREY))])
    page.click("[value=camera]")
    for part, canvas in (("photo", "#photo"), ("space", "#space")):
        for id in "01":
            mark = f"viewer.{part}.marks.find((mark) => mark.person.id === '{id}')"
            x, y = page.evaluate(f"[...{mark}.tag.getCenter(new THREE.Vector2())]")
            page.locator(canvas).click(position={"x": x, "y": y})
            expect(page.locator("#card-title")).to_have_text(f"#{id}")
            assert photo_colour(page) == (60, 61, 64)
            page.keyboard.press("Escape")
    assert photo_colour(page) == GREY
    drag(page, *map(middle_of, page.locator(".distance").all()))
    expect(page.locator("#card")).to_be_hidden()


def test_the_page_shows_the_library_s_measurements_and_says_what_was_assumed(view):
    places = ((5, -1, 0), (2, 1, 1), (7, 0, 3))
    frame = scenes.frame_of({i: scenes.dancer(0.3, x) - [0, 0, z] for i, x, z in places})
    hidden_ankle = np.where(np.arange(22) == 15, 0, 1.0)
    people = tuple(
        replace(person, height_source=source, depth_sd=0.6 + i / 2, confidence=hidden_ankle)
        for i, (person, source) in enumerate(
            zip(frame.people, ("given", "estimated", "assumed"), strict=True)
        )
    )
    camera = replace(frame.camera, focal_source="assumed", focal_sd=90.0)
    frame = scenes.floorless(replace(frame, people=people, camera=camera))
    scene = scenes.with_added_joint(scenes.scene_of(frame))
    page = view(replace(scene, partial=True))
    expect(page.locator(".height small")).to_have_text(["estimated", "given", "assumed"])
    expect(page.locator("#tilt")).to_have_text("15 ± 2° down")
    for text in ("Partial result", "is assumed: if it is wrong, everyone moves", "The score says"):
        expect(page.get_by_text(text)).to_be_visible()

    page.get_by_role("button", name="Person 5").click()
    first, last = (
        "{:.1f} ± {:.1f} m".format(*measure.distance_between(frame, 5, i)) for i in (2, 7)
    )
    expect(page.locator(".apart")).to_have_text([first, "", last])
    angles = measure.flexion(people[0], scene.joints[:22])
    for joint, text in (("right_knee", "{:.0f}°"), ("left_knee", "({:.0f}°)")):
        expect(page.locator(f"[data-joint={joint}]")).to_have_text(
            text.format(angles[joint].degrees)
        )


def test_space_plays_after_any_click_and_buttons_step_by_index(view, make_frame):
    page = view([make_frame("a", index, index / 25) for index in (40, 45, 50)])
    expect(page.locator("#clock")).to_contain_text("frame 40 / 50")
    for button, index in (("Next", 45), ("Next", 50), ("Next", 50), ("Previous", 45)):
        page.get_by_role("button", name=f"{button} frame").click()
        expect(page.locator("#clock")).to_contain_text(f"frame {index} /")
    for control in ("#forward", "[value=side]", "[name=floor]", "#people button", "#speed"):
        page.click(control)
        if control == "#speed":
            page.keyboard.press("Enter")  # Closes its list.
        for playing in (True, False):
            page.keyboard.press("Space")
            assert page.evaluate("viewer.player.playing") == playing, control
    expect(page.locator("[name=floor]")).not_to_be_checked()

    page.focus("[name=intervals]")
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(page.locator("[name=floor]")).to_be_checked()


def test_esc_returns_to_the_user_s_own_view(view, make_frame):
    page = view([make_frame("a.png", people=2)])
    drag(page, (650, 300), (720, 320))
    own = page.evaluate(POSE)
    for id in "01":
        page.get_by_role("button", name=f"Person {id}").click()
        assert page.evaluate(POSE) != pytest.approx(own, abs=0.1)
    page.keyboard.press("Escape")
    assert page.evaluate(POSE) == pytest.approx(own)


def test_through_the_camera_the_wheel_magnifies_and_each_frame_has_its_lens(view, plain):
    scene = scenes.zooming(scenes.clip([0.0, 0.04], pixels=plain(*GREEN))[0])
    page = view(scene)
    page.click("[value=camera]")
    settle(page)
    eye, before = page.evaluate(POSE), np.array(page.evaluate(JOINTS_3D))
    box = page.locator("#space").bounding_box()
    pointer = np.add((box["x"], box["y"]), before[0])
    page.mouse.move(*pointer)
    page.mouse.wheel(0, -600)
    page.wait_for_function("() => viewer.space.magnifier.standIn.position.z < 1")
    settle(page)
    after = np.array(page.evaluate(JOINTS_3D))
    zoom = np.ptp(after[:, 1]) / np.ptp(before[:, 1])
    assert zoom > 1.5
    np.testing.assert_allclose(after, before[0] + zoom * (before - before[0]), atol=2)
    drag(page, pointer, np.add(pointer, (-20, 10)))
    np.testing.assert_allclose(page.evaluate(JOINTS_3D) - after, [(-20, 10)] * 22, atol=1)
    assert page.evaluate(POSE) == pytest.approx(eye)
    assert np.median(pixels_of(page, "#space"), axis=(0, 1)) == pytest.approx(GREEN, abs=12)

    page.keyboard.press("2")
    page.keyboard.press(".")
    expect(page.locator("#focal")).to_have_text("1000 px, as given")
    nose = scene.frames[1].people[0].joints_camera[0]
    room = size_of(page, "#space")
    wanted = room / 2 + 1000 * nose[:2] / nose[2] * room[0] / 1280
    assert page.evaluate(JOINTS_3D)[0] == pytest.approx(wanted, abs=1)


@pytest.mark.parametrize("size", [(360, 640), (740, 360)])
def test_a_phone_s_first_screen_is_mostly_scene(view, size):
    page = view(scenes.clip([0.0, 0.04])[0], size=size, has_touch=True, is_mobile=True)
    boxes = {
        id: page.locator(f"#{id}").bounding_box() for id in ("photo", "space", "views", "play")
    }
    assert all(box["y"] + box["height"] <= size[1] for box in boxes.values())
    area = {id: box["width"] * box["height"] for id, box in boxes.items()}
    assert area["photo"] + area["space"] - area["views"] > 0.6 * np.prod(size)
    expect(page.locator("#layers")).to_be_hidden()
    page.get_by_role("button", name="Layers").tap()
    page.locator("[name=floor]").tap()
    assert not page.evaluate("viewer.space.parts.ground.visible")
    page.get_by_role("button", name="Person 3").tap()
    expect(page.locator("#card")).to_be_visible()
    assert page.locator("#people-pane").evaluate("(e) => e.scrollWidth <= e.clientWidth")
