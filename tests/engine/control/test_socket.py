import asyncio

from bernstein.engine.control import socket as control


def test_an_engine_that_is_leaving_answers_the_command_that_it_took(tmp_path):
    async def leave_meanwhile():
        taken, leaving, done = asyncio.Event(), asyncio.Event(), []

        async def obey(request):
            taken.set()
            await leaving.wait()
            done.append(request.command)
            return "taken"

        async with control.serve_control_socket(tmp_path, obey):
            asked = asyncio.to_thread(control.send_to_engine, tmp_path, control.ControlRequest(command="approve"))
            answer = asyncio.create_task(asked)
            await taken.wait()
            leaving.set()
        return list(done), await answer

    assert asyncio.run(leave_meanwhile()) == (["approve"], "taken")
